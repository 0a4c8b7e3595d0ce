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
  unknown: "Unknown",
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
    this.data = readStacks(data);
    this.matcher = null;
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
    graph.addEventListener("click", ({ target }) => target.box && this.goTo(target.box.node));
    // A scroll can take the graph from under a resting mouse, and that must not hide the details of the cursor.
    graph.addEventListener("mousemove", (event) => this.describe(event.target.box, event.clientX));
    graph.addEventListener("mouseleave", () => this.pointerX !== undefined && this.describe(null));
    graph.addEventListener("blur", () => this.describe(null));
    graph.addEventListener("keydown", (event) => this.onKey(event));
    search.addEventListener("input", () => this.find(matcherOfText(this.data.sites, search.value)));
    search.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && !event.isComposing) {
        event.preventDefault();
        this.step(event.shiftKey ? -1 : 1);
      }
    });
    byId("previous").addEventListener("click", () => this.step(-1));
    byId("next").addEventListener("click", () => this.step(1));
    byId("reset").addEventListener("click", () => this.goTo(this.root));
    byId("inverted").addEventListener("change", () => this.rebuild());
    byId("scripts-only").addEventListener("change", () => this.rebuild());
    window.addEventListener("resize", () => graph.clientWidth !== this.width && this.draw());
    window.addEventListener("scroll", () => this.placeDetails());
    document.addEventListener("keydown", (event) => {
      if (event.key === "/" && event.target !== search) {
        event.preventDefault();
        search.focus();
        search.select();
      }
    });
  }

  rebuild() {
    this.tree = buildTree(this.data, { isInverted: byId("inverted").checked, hidesNative: byId("scripts-only").checked });
    this.root = this.tree.root;
    this.find(this.matcher);
  }

  findRow(row, text) {
    this.search.value = text;
    this.find(matcherOfRow(row));
    this.step(1);
  }

  // It zooms out, so that no match lies outside the graph.
  find(matcher) {
    const { nodes, calls } = findMatches(this.tree, matcher);
    this.matcher = matcher;
    this.matches = nodes;
    this.matchNumber = 0;
    const found = `Matched: ${percentText(calls / this.root.calls)}, ${callsText(calls)}`;
    const notFound = byId("scripts-only").checked ? "No match in the frames shown" : "No match";
    byId("matched").textContent = matcher ? (calls ? found : notFound) : "";
    this.graph.classList.toggle("searching", Boolean(matcher));
    this.zoom(this.root);
    if (this.graph.getBoundingClientRect().top < 0) {
      this.cursor.frame.scrollIntoView({ block: "nearest" });
    }
  }

  // To the next match if `direction` is 1, and to the previous one if it is -1.
  step(direction) {
    const { length } = this.matches;
    if (length > 0) {
      const from = this.matchNumber || (direction > 0 ? length : 1);
      this.goTo(this.matches[(from - 1 + direction + length) % length], "center");
    }
  }

  // Zooms in on a node, and gives it the focus.
  goTo(node, block = "nearest") {
    this.matchNumber = this.matches.indexOf(node) + 1 || this.matchNumber;
    this.zoom(node);
    this.graph.focus({ preventScroll: true });
    this.showCursor(block);
  }

  showCursor(block) {
    this.cursor.frame.scrollIntoView({ block });
    this.describe(this.cursor);
  }

  isAtMatch() {
    return this.focus === this.matches[this.matchNumber - 1];
  }

  zoom(node) {
    const { length } = this.matches;
    const all = length.toLocaleString("en");
    this.focus = node;
    byId("steps").hidden = length === 0;
    byId("step").textContent = this.isAtMatch()
      ? `${this.matchNumber.toLocaleString("en")} of ${all}`
      : `${all} place${length === 1 ? "" : "s"}`;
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
    const { fn, depth, members, matchedCalls, holdsMatch } = box.node;
    const pixels = box.width * this.width;
    const frame = element("div", `frame ${fn.kind}`, pixels >= NARROWEST_LABELLED ? (fn.label ?? fn.name) : "");
    const hidesMatch = members ? members.some((member) => member.holdsMatch) : pixels < NARROWEST && holdsMatch;
    frame.classList.toggle("match", Boolean(matchedCalls || hidesMatch));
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
    if (event.key === "Enter" && this.cursor.node === this.focus && this.isAtMatch()) {
      this.step(event.shiftKey ? -1 : 1);
    } else if (event.key === "Enter" || event.key === " ") {
      this.goTo(this.cursor.node);
    } else if (event.key === "Escape") {
      this.goTo(this.root);
    } else if (event.key.startsWith("Arrow")) {
      this.setCursor(this.neighbour(event.key) ?? this.cursor);
      this.showCursor("nearest");
    } else {
      return;
    }
    event.preventDefault();
  }

  // Shows a box's details, or none. `pointerX` is given if the mouse is the cause.
  describe(box, pointerX) {
    if (box && box !== this.described) {
      const { fn, calls, matchedCalls, lines } = box.node;
      const someLines = lines.slice(0, MOST_LINES).sort((a, b) => a - b).join(", ");
      const place = `${fn.file ?? ""}${someLines && ":"}${someLines}${lines.length > MOST_LINES ? ", …" : ""}`;
      const figures = [callsText(calls), `${percentText(calls / this.root.calls)} of all`, KIND_NAMES[fn.kind]];
      this.details.replaceChildren(
        element("div", "function", fn.name),
        element("div", "where", place),
        element("div", "", [...figures, fn.inlined && "inlined"].filter(Boolean).join(" · ")),
      );
      if (matchedCalls > 0 && matchedCalls < calls) {
        this.details.append(element("div", "", `Matched: ${matchedCalls.toLocaleString("en")} of them`));
      }
    }
    this.described = box;
    this.pointerX = pointerX;
    this.placeDetails();
  }

  // Beside their frame, for as long as that is in the window. A narrow window's style puts them at its foot instead.
  placeDetails() {
    const { details } = this;
    const frame = this.described?.frame.getBoundingClientRect();
    details.hidden = !frame || frame.bottom < 0 || frame.top > window.innerHeight;
    if (details.hidden) {
      return;
    }
    const fitsBelow = frame.bottom + details.offsetHeight + 12 < window.innerHeight;
    const rightmost = document.documentElement.clientWidth - details.offsetWidth - 8;
    // A zoomed frame's labels, and those below it, are at the left.
    const wanted = this.pointerX ?? (this.described.width === 1 ? frame.right - details.offsetWidth : frame.left);
    details.style.setProperty("--left", `${Math.max(8, Math.min(wanted, rightmost))}px`);
    details.style.setProperty("--top", `${fitsBelow ? frame.bottom + 6 : frame.top - details.offsetHeight - 6}px`);
  }
}

