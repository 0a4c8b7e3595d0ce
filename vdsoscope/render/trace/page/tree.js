// The stacks as a tree. Nothing here touches the page.

const SCRIPT_KINDS = ["python", "javascript", "java", "generated"];
const MOST_LINES = 6;

// Turns the numbers that stacks.py writes into references.
function readStacks(data) {
  for (const fn of data.functions) {
    const file = (fn.file ?? "").toLowerCase();
    // The colon keeps a file matched while its line is being typed.
    fn.lowerCase = { file, names: `${fn.name.toLowerCase()} ${file}${file && ":"}` };
  }
  const sites = data.sites.map(([fn, line, address]) => {
    const suffix = line ? `:${line}` : address && `+0x${address}`;
    return { fn: data.functions[fn], line, suffix, isMatch: false };
  });
  const stacks = data.stacks.map(([calls, row, callerAt, numbers]) => {
    return { calls, row, callerAt, sites: numbers.map((number) => sites[number]) };
  });
  return { functions: data.functions, sites, stacks };
}

function newNode(fn, parent) {
  const depth = parent ? parent.depth + 1 : 0;
  return { fn, parent, depth, calls: 0, children: [], byFunction: null, lines: [], matchedCalls: 0, isListed: false, holdsMatch: false };
}

// Most nodes have one child, and a map for each would take most of the time.
function childFor(node, fn) {
  let child = node.byFunction ? node.byFunction.get(fn) : node.children[0];
  if (child?.fn === fn) {
    return child;
  }
  child = newNode(fn, node);
  if (node.children.length === 1) {
    node.byFunction = new Map([[node.children[0].fn, node.children[0]]]);
  }
  node.byFunction?.set(fn, child);
  node.children.push(child);
  return child;
}

// The sites of a stack that are shown, from the root down, and which of these steps is its caller.
function pathOf({ sites, callerAt }, { isInverted, hidesNative }) {
  let path = sites;
  let callerStep = callerAt;
  // A stack that is all native stays whole. The caller always stays, since a row of the table leads to it.
  if (hidesNative && sites.some((site) => SCRIPT_KINDS.includes(site.fn.kind))) {
    const isShown = (site, at) => site.fn.kind !== "native" || at === callerAt;
    path = sites.filter(isShown);
    callerStep = sites.slice(0, callerAt).filter(isShown).length;
  }
  return isInverted ? { path: [...path].reverse(), callerStep: path.length - 1 - callerStep } : { path, callerStep };
}

function buildTree(data, view) {
  const root = newNode({ name: "all calls", kind: "owner" }, null);
  const stacks = data.stacks.map((stack) => {
    const { calls, row } = stack;
    const { path, callerStep } = pathOf(stack, view);
    let node = root;
    root.calls += calls;
    for (const { fn, line } of path) {
      node = childFor(node, fn);
      node.calls += calls;
      if (line && node.lines.length <= MOST_LINES && !node.lines.includes(line)) {
        node.lines.push(line);
      }
    }
    return { calls, row, path, callerStep, leaf: node };
  });
  return { root, stacks };
}

// Siblings that are too narrow to draw. One can zoom in on it, as on a node.
function newBundle(members) {
  const { parent, depth } = members[0];
  const calls = members.reduce((sum, member) => sum + member.calls, 0);
  const fn = { name: `${members.length.toLocaleString("en")} narrow frames`, kind: "bundle" };
  return { fn, parent, depth, calls, members, children: [], lines: [] };
}

// The heaviest first. Those with fewer calls than `least` are bundled, up to `bundleCalls` in each.
function bundled(nodes, least, bundleCalls) {
  nodes.sort((a, b) => b.calls - a.calls);
  const parts = [];
  let members = [];
  let calls = 0;
  for (const node of nodes) {
    if (node.calls >= least) {
      parts.push(node);
      continue;
    }
    members.push(node);
    calls += node.calls;
    if (calls >= bundleCalls || node === nodes.at(-1)) {
      parts.push(members.length > 1 ? newBundle(members) : node);
      members = [];
      calls = 0;
    }
  }
  return parts;
}

// Boxes for `focus`, its ancestors and what lies below it. `left` and `width` are shares of the graph's width.
function layOut(focus, leastShare) {
  const boxes = [];
  for (let node = focus.parent; node; node = node.parent) {
    boxes.unshift({ node, left: 0, width: 1, isAncestor: true });
  }
  const least = leastShare * focus.calls;
  const place = (nodes, left) => {
    for (const node of bundled(nodes, least, 8 * least)) {
      const width = node.calls / focus.calls;
      boxes.push({ node, left, width });
      if (node.calls >= least) {
        place(node.children, left);
      }
      left += width;
    }
  };
  place(focus.members ?? [focus], 0);
  return boxes;
}

