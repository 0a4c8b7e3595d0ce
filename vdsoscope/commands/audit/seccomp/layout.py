"""Where each value stands in a JSON or YAML text, so that one can change and the rest stay as it was."""

import json
from dataclasses import dataclass, field

from vdsoscope.commands.audit.seccomp import documents
from vdsoscope.commands.audit.seccomp.documents import after_blanks

SCALAR, LIST, MAPPING = "scalar", "list", "mapping"


@dataclass
class Node:
    kind: str
    start: int
    end: int
    is_flow: bool = True  # in brackets, as all of JSON is
    value: str | None = None  # of a string
    children: list["Node"] = field(default_factory=list)  # of a mapping: keys and values in turn
    target: "Node | None" = None  # of an alias
    is_shared: bool = False  # an alias names it

    def resolved(self) -> "Node":
        return self.target or self

    def entry(self, key: str) -> "tuple[Node, Node] | None":
        """A key and its value. The last one counts, in any case of letters; then those of merge keys."""
        children = self.resolved().children
        pairs = list(zip(children[::2], children[1::2], strict=True))
        for pair in reversed(pairs):
            if (pair[0].value or "").lower() == key.lower():
                return pair
        for name, merged in pairs:
            if name.value == "<<":
                for mapping in merged.resolved().children if merged.resolved().kind == LIST else [merged]:
                    if found := mapping.entry(key):
                        return found
        return None

    def at(self, *steps: int | str) -> "Node | None":
        if not steps:
            return self.resolved()
        if isinstance(steps[0], int) and self.resolved().kind == LIST:
            return self.resolved().children[steps[0]].at(*steps[1:])
        entry = self.entry(str(steps[0]))
        return entry[1].at(*steps[1:]) if entry else None


def _json_node(text: str, start: int, decoder: json.JSONDecoder) -> Node:
    """The text is known to be sound."""
    if text[start] not in "[{":
        value, end = decoder.raw_decode(text, start)
        return Node(SCALAR, start, end, value=value if isinstance(value, str) else None)
    node = Node(LIST if text[start] == "[" else MAPPING, start, start)
    at = after_blanks(text, start + 1)
    while text[at] not in "]}":
        node.children.append(_json_node(text, at, decoder))
        at = after_blanks(text, node.children[-1].end)
        if text[at] in ",:":
            at = after_blanks(text, at + 1)
    node.end = at + 1
    return node


def _json_tree(text: str) -> Node:
    root, at = Node(LIST, 0, len(text)), after_blanks(text, 0)
    while at < len(text):
        root.children.append(_json_node(text, at, json.JSONDecoder()))
        at = after_blanks(text, root.children[-1].end)
    return root


def _yaml_tree(text: str) -> Node:
    import yaml

    unfinished = [Node(LIST, 0, len(text))]
    anchors: dict[str | None, Node] = {}
    for event in documents.yaml_events(text):
        start, end = event.start_mark.index, event.end_mark.index
        if isinstance(event, yaml.CollectionEndEvent):
            node = unfinished.pop()
            node.end = end if node.is_flow else node.children[-1].end  # a block's own end lies past any comments
        elif isinstance(event, yaml.AliasEvent):
            target = anchors[event.anchor]
            target.is_shared = True
            unfinished[-1].children.append(Node(SCALAR, start, end, value=target.value, target=target))
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = Node(SCALAR, start, end, value=event.value)
            unfinished[-1].children.append(anchors[event.anchor])
        elif isinstance(event, yaml.CollectionStartEvent):
            kind = LIST if isinstance(event, yaml.SequenceStartEvent) else MAPPING
            anchors[event.anchor] = Node(kind, start, end, is_flow=bool(event.flow_style))
            unfinished[-1].children.append(anchors[event.anchor])
            unfinished.append(anchors[event.anchor])
    return unfinished[0]


def tree_of(text: str) -> Node:
    """A list of the documents."""
    return _json_tree(text) if documents.is_json(text) else _yaml_tree(text)
