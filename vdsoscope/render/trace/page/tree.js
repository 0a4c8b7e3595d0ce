// The stacks as a tree. Nothing here touches the page.

const SCRIPT_KINDS = ["python", "javascript", "java", "generated"];
const MOST_LINES = 6;

function newNode(fn, parent) {
  const depth = parent ? parent.depth + 1 : 0;
  return { fn, parent, depth, calls: 0, children: [], byFunction: null, lines: [], holdsMatch: false };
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

function buildTree(data, { isInverted, hidesNative }) {
  const root = newNode({ name: "all calls", kind: "owner" }, null);
  const kindOf = (site) => data.functions[data.sites[site][0]].kind;
  for (const stack of data.stacks) {
    const calls = stack[0];
    let sites = stack.slice(1);
    // A stack that is all native would otherwise lose its caller.
    if (hidesNative && sites.some((site) => SCRIPT_KINDS.includes(kindOf(site)))) {
      sites = sites.filter((site) => kindOf(site) !== "native");
    }
    if (isInverted) {
      sites.reverse();
    }
    let node = root;
    root.calls += calls;
    for (const site of sites) {
      const line = data.sites[site][1];
      node = childFor(node, data.functions[data.sites[site][0]]);
      node.calls += calls;
      if (line && node.lines.length <= MOST_LINES && !node.lines.includes(line)) {
        node.lines.push(line);
      }
    }
  }
  return root;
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

// Marks the way to each match. Returns the outermost ones, so that no call counts twice.
function findMatches(root) {
  const matches = [];
  const visit = (node, isBelowMatch) => {
    const isMatch = Boolean(node.fn.isMatch);
    if (isMatch && !isBelowMatch) {
      matches.push(node);
    }
    node.holdsMatch = isMatch;
    for (const child of node.children) {
      visit(child, isBelowMatch || isMatch);
      node.holdsMatch ||= child.holdsMatch;
    }
  };
  visit(root, false);
  return matches.sort((a, b) => b.calls - a.calls);
}

