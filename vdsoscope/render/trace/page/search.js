// What matches. A matcher takes a stack and one of its steps, and nothing here touches the page.

// A site matches if each word is a part of its function's or its file's name, or is the end of its place.
function matcherOfText(sites, text) {
  const words = text.toLowerCase().split(/[\s…]+/).filter(Boolean);
  if (words.length === 0) {
    return null;
  }
  for (const site of sites) {
    const { names, file } = site.fn.lowerCase;
    // A line or an address must be whole, or app.py:7 would find app.py:70.
    const isPlace = (word) => site.suffix && word.endsWith(site.suffix) && (file + site.suffix).endsWith(word);
    site.isMatch = words.every((word) => names.includes(word) || isPlace(word));
  }
  return (stack, step) => stack.path[step].isMatch;
}

// A row of the table stands for its own calls: not for a namesake's, nor for those of the functions that it calls.
function matcherOfRow(row) {
  return (stack, step) => stack.row === row && step === stack.callerStep;
}

function clearMatches(node) {
  node.matchedCalls = 0;
  node.isListed = false;
  node.holdsMatch = false;
  node.children.forEach(clearMatches);
}

// Marks each match and the way to it. Returns the first match of each stack, and the calls of those stacks.
function findMatches({ root, stacks }, matcher) {
  clearMatches(root);
  const nodes = [];
  let calls = 0;
  for (const stack of matcher ? stacks : []) {
    let first = null;
    for (let node = stack.leaf; node !== root; node = node.parent) {
      if (matcher(stack, node.depth - 1)) {
        node.matchedCalls += stack.calls;
        first = node;
      }
      node.holdsMatch ||= first !== null;
    }
    if (first) {
      calls += stack.calls;
      if (!first.isListed) {
        first.isListed = true;
        nodes.push(first);
      }
    }
  }
  return { nodes: nodes.sort((a, b) => b.matchedCalls - a.matchedCalls), calls };
}

