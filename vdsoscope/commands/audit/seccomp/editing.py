"""Add and remove items of lists in a JSON or YAML text, in the style that the text has."""

import json
import re
import textwrap
from collections.abc import Collection, Sequence
from typing import NamedTuple

from vdsoscope.commands.audit.seccomp.layout import Node


class Edit(NamedTuple):
    start: int
    end: int
    replacement: str


class Editor:
    """Collects edits. The nodes are those of the original text."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.newline = next((each for each in ("\r\n", "\n", "\r") if each in text), "\n")
        self._edits: dict[Edit, None] = {}  # a list that two aliases share is edited once

    def edited(self) -> str:
        pieces, at = [], 0
        for start, end, replacement in sorted(self._edits, key=lambda edit: edit[:2]):
            pieces += [self.text[at:start], replacement]
            at = max(at, end)
        return "".join(pieces) + self.text[at:]

    def replace(self, start: int, end: int, replacement: str) -> None:
        self._edits[Edit(start, end, replacement.replace("\n", self.newline))] = None

    def _line_start(self, at: int) -> int:
        return max(self.text.rfind("\n", 0, at), self.text.rfind("\r", 0, at)) + 1

    def _break_before(self, line_start: int) -> int:
        """Where the line before ends. A file may mix its line ends."""
        if self.text.endswith("\r\n", 0, line_start):
            return line_start - 2
        return line_start - 1

    def _line_end(self, at: int) -> int:
        """Before its line break."""
        found = re.compile(r"[\r\n]").search(self.text, at)
        return found.start() if found else len(self.text)

    def column(self, node: Node) -> int:
        return node.start - self._line_start(node.start)

    def indent(self, node: Node) -> str | None:
        """None if something else comes before it on its line."""
        lead = self.text[self._line_start(node.start) : node.start]
        return None if lead.strip() else lead

    def dash_indent(self, item: Node) -> str:
        """Of an item of a block list."""
        start = self._dash_line(item)
        return self.text[start : self.text.index("-", start)]

    def _dash_line(self, item: Node) -> int:
        start = self._line_start(item.start)
        while start and not self.text[start : item.start].lstrip(" ").startswith("-"):
            start = self._line_start(self._break_before(start))
        return start

    def add_lines_after(self, node: Node, lines: Sequence[str]) -> None:
        end = self._line_end(node.end - 1)
        self.replace(end, end, "".join(f"\n{line}" for line in lines))

    def replace_string(self, node: Node, value: str) -> None:
        """A literal block of YAML stays one. Any other string is written in JSON's quotes, which YAML reads too."""
        spelling = self.text[node.start : node.end].rstrip()
        end = node.start + len(spelling)
        if not spelling.startswith("|"):
            self.replace(node.start, end, json.dumps(value))
            return
        body = self._line_end(node.start)
        first_line = next(line for line in self.text[body:end].splitlines() if line.strip())
        first_line_of_value = next(line for line in value.splitlines() if line.strip())
        indent = " " * (first_line.index(first_line.strip()) - first_line_of_value.index(first_line_of_value.strip()))
        self.replace(body, end, "\n" + textwrap.indent(value.rstrip(), indent))

    def separator(self, flow: Node) -> str:
        """What stands between two entries in these brackets."""
        for child in reversed(flow.children):
            if (indent := self.indent(child)) is not None:
                return f",\n{indent}"
        return "," if re.search(r',[^\s]|":[^\s]', self.text[flow.start : flow.end]) else ", "

    def change_flow(self, items: Node, removed: Collection[int], added: Sequence[str]) -> None:
        children, separator = items.children, self.separator(items)
        kept = [index for index in range(len(children)) if index not in removed]
        if not kept:
            start = children[0].start if children else items.end - 1
            self.replace(start, children[-1].end if children else start, separator.join(added))
            return
        for index in removed:
            if index < kept[-1]:
                self._remove_with_comma_after(children[index], children[index + 1])
            else:
                self._remove_with_comma_before(children[index - 1], children[index])
        end = children[kept[-1]].end
        self.replace(end, end, "".join(separator + item for item in added))

    def _remove_with_comma_after(self, item: Node, following: Node) -> None:
        comment = self.text.find("#", item.end, following.start)
        self.replace(item.start, following.start if comment < 0 else comment, "")

    def _remove_with_comma_before(self, previous: Node, item: Node) -> None:
        if "#" in self.text[previous.end : item.start]:  # YAML takes the comma that is left
            comma_follows = self.text[item.end] == ","
            self.replace(item.start, item.end + comma_follows, "")
        else:
            self.replace(previous.end, item.end, "")

    def change_block(self, items: Node, removed: Collection[int], added_lines: Sequence[str]) -> None:
        """`added_lines` are indented as the dashes are."""
        indent = self.dash_indent(items.children[-1])
        self.add_lines_after(items.children[-1], [indent + line for line in added_lines])
        for index in removed:
            item = items.children[index]
            self.replace(self._break_before(self._dash_line(item)), self._line_end(item.end - 1), "")
