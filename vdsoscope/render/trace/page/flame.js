// Draws the tree. Names reach the page only as textContent.

const ROW_HEIGHT = 20; // pixels, as is the next
const NARROWEST = 3;
const NARROWEST_LABELLED = 28;
const MOST_BOXES = 4000;
const KIND_NAMES = {
  python: "Python",
  javascript: "JavaScript",
  java: "Java",
  generated: "Generated code",
  native: "Native code",
  call: "The call",
  unknown: "Not unwound",
};

const byId = (id) => document.getElementById(id);
const callsText = (calls) => `${calls.toLocaleString("en")} call${calls === 1 ? "" : "s"}`;

function percentText(share) {
  if (share > 0 && share < 0.001) {
    return "<0.1%";
  }
  return share < 1 && share > 0.999 ? ">99.9%" : `${(100 * share).toFixed(1)}%`;
}

function element(name, className, text = "") {
  return Object.assign(document.createElement(name), { className, textContent: text });
}

class FlameGraph {
  constructor(data) {
    this.data = data;
    this.graph = byId("flame");
    this.details = byId("details");
    this.search = byId("search");
    this.showLegend();
    this.listen();
    this.rebuild();
  }

  showLegend() {
    const kinds = new Set(this.data.functions.map((fn) => fn.kind));
    for (const [kind, name] of Object.entries(KIND_NAMES)) {
      if (kinds.has(kind)) {
        byId("legend").append(element("li", kind, name));
      }
    }
    byId("scripts-only").parentElement.hidden = !SCRIPT_KINDS.some((kind) => kinds.has(kind));
  }

  listen() {
    const { graph, search } = this;
    graph.addEventListener("click", ({ target }) => target.box && this.zoom(target.box.node));
    graph.addEventListener("mousemove", (event) => this.describe(event.target.box, event.clientX));
    graph.addEventListener("mouseleave", () => this.describe(null));
    graph.addEventListener("blur", () => this.describe(null));
    graph.addEventListener("keydown", (event) => this.onKey(event));
    search.addEventListener("input", () => this.find());
    search.addEventListener("keydown", ({ key }) => key === "Enter" && this.zoomToNextMatch());
    byId("reset").addEventListener("click", () => this.zoom(this.root));
    byId("inverted").addEventListener("change", () => this.rebuild());
    byId("scripts-only").addEventListener("change", () => this.rebuild());
    window.addEventListener("resize", () => graph.clientWidth !== this.width && this.draw());
    window.addEventListener("scroll", () => this.described && this.describe(this.described));
    document.addEventListener("keydown", (event) => {
      if (event.key === "/" && event.target !== search) {
        event.preventDefault();
        search.focus();
      }
    });
  }

  rebuild() {
    this.root = buildTree(this.data, { isInverted: byId("inverted").checked, hidesNative: byId("scripts-only").checked });
    this.focus = this.root;
    this.find();
  }

  // A caller in the table stands for that very function, not for all whose names contain its name.
  findFunction(name) {
    this.search.value = name;
    this.focus = this.root;
    this.find((fn) => fn.name === name || fn.name.startsWith(`${name} (`));
    this.search.scrollIntoView({ block: "start" });
  }

  find(isWanted) {
    const query = this.search.value.trim().toLowerCase();
    isWanted ??= (fn) => fn.name.toLowerCase().includes(query) || fn.file?.toLowerCase().includes(query);
    for (const fn of this.data.functions) {
      fn.isMatch = Boolean(query && isWanted(fn));
    }
    this.matches = query ? findMatches(this.root) : [];
    const calls = this.matches.reduce((sum, node) => sum + node.calls, 0);
    const found = calls ? `Matched: ${percentText(calls / this.root.calls)}, ${callsText(calls)}` : "No match";
    byId("matched").textContent = query ? found : "";
    this.graph.classList.toggle("searching", Boolean(query));
    this.draw();
  }

  zoomToNextMatch() {
    if (this.matches.length > 0) {
      this.zoom(this.matches[(this.matches.indexOf(this.focus) + 1) % this.matches.length]);
    }
  }

  zoom(node) {
    this.focus = node;
    this.draw();
  }

  draw() {
    this.width = this.graph.clientWidth;
    let leastShare = NARROWEST / Math.max(this.width, 300);
    do {
      this.boxes = layOut(this.focus, leastShare);
      leastShare *= 2;
    } while (this.boxes.length > MOST_BOXES && leastShare < 0.1);
    const rows = 1 + Math.max(...this.boxes.map((box) => box.node.depth));
    this.graph.style.height = `${rows * ROW_HEIGHT}px`;
    this.graph.replaceChildren(...this.boxes.map((box) => this.frameFor(box)));
    byId("reset").disabled = this.focus === this.root;
    this.describe(null);
    this.setCursor(this.boxes.find((box) => !box.isAncestor));
  }

  frameFor(box) {
    const { fn, depth, members, holdsMatch } = box.node;
    const pixels = box.width * this.width;
    const frame = element("div", `frame ${fn.kind}`, pixels >= NARROWEST_LABELLED ? (fn.label ?? fn.name) : "");
    const hidesMatch = members ? members.some((member) => member.holdsMatch) : pixels < NARROWEST && holdsMatch;
    frame.classList.toggle("match", Boolean(fn.isMatch || (this.matches.length > 0 && hidesMatch)));
    frame.classList.toggle("ancestor", Boolean(box.isAncestor));
    frame.classList.toggle("inlined", Boolean(fn.inlined));
    frame.style.left = `${100 * box.left}%`;
    frame.style.width = `${100 * box.width}%`;
    frame.style.top = `${depth * ROW_HEIGHT}px`;
    frame.box = box;
    box.frame = frame;
    return frame;
  }

  setCursor(box) {
    this.cursor?.frame.classList.remove("cursor");
    this.cursor = box;
    box.frame.classList.add("cursor");
  }

  neighbour(key) {
    const { node, left, width } = this.cursor;
    const row = (depth) => this.boxes.filter((box) => box.node.depth === depth);
    const own = row(node.depth);
    const middle = left + width / 2;
    switch (key) {
      case "ArrowUp":
        return row(node.depth - 1).find((box) => box.left <= middle && middle < box.left + box.width);
      case "ArrowDown":
        return row(node.depth + 1).find((box) => box.node.parent === node);
      case "ArrowLeft":
        return own[own.indexOf(this.cursor) - 1];
      default:
        return own[own.indexOf(this.cursor) + 1];
    }
  }

  onKey(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) {
      return;
    }
    if (event.key === "Enter" || event.key === " ") {
      this.zoom(this.cursor.node);
    } else if (event.key === "Escape") {
      this.zoom(this.root);
    } else if (event.key.startsWith("Arrow")) {
      this.setCursor(this.neighbour(event.key) ?? this.cursor);
    } else {
      return;
    }
    event.preventDefault();
    this.cursor.frame.scrollIntoView({ block: "nearest" });
    this.describe(this.cursor);
  }

  // Shows a box's details beside it, near `x` if that is given.
  describe(box, x) {
    const { details } = this;
    details.hidden = !box;
    if (box && box !== this.described) {
      const { fn, calls, lines } = box.node;
      const someLines = lines.slice(0, MOST_LINES).sort((a, b) => a - b).join(", ");
      const place = `${fn.file ?? ""}${someLines && ":"}${someLines}${lines.length > MOST_LINES ? ", …" : ""}`;
      const figures = [callsText(calls), `${percentText(calls / this.root.calls)} of all`, KIND_NAMES[fn.kind]];
      details.replaceChildren(
        element("div", "function", fn.name),
        element("div", "where", place),
        element("div", "", [...figures, fn.inlined && "inlined"].filter(Boolean).join(" · ")),
      );
    }
    this.described = box;
    if (box) {
      const { left, top, bottom } = box.frame.getBoundingClientRect();
      const fitsBelow = bottom + details.offsetHeight + 12 < window.innerHeight;
      const rightmost = document.documentElement.clientWidth - details.offsetWidth - 8;
      details.style.left = `${Math.max(8, Math.min(x ?? left, rightmost))}px`;
      details.style.top = `${fitsBelow ? bottom + 6 : top - details.offsetHeight - 6}px`;
    }
  }
}

