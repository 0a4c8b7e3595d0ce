"""The names that a release offered and that were removed on purpose, according to CHANGELOG.md.

A removal counts only if a later release's "Upgrading" table has a row whose second cell starts with "Removed", and
whose first cell gives the name in backticks, together with its owner:

| What | Its name |
|---|---|
| A flag | `disasm --fields` |
| A parameter | `disasm(fields=)` |
| A function or a class | `vdsoscope.to_dot` |
| A member of a class | `CallCount.stack` |
| A key of the JSON, or a field within a result | `calls[].stack`, or at the top level `diff.same_build` |
"""

import re

from tests.support import ROOT

_CHANGELOG = (ROOT / "CHANGELOG.md").read_text()
_ROW = re.compile(r"^\|([^|]*)\| Removed\b", re.MULTILINE)
_NAME_WITH_OWNER = re.compile(r"\S+( -|\(|\.)\S+")


class Removals:
    """What the changelog says was removed after the release with this version."""

    def __init__(self, version, changelog=_CHANGELOG):
        later_releases = changelog.partition(f"\n## {version}\n")[0]
        quoted = [name for cell in _ROW.findall(later_releases) for name in re.findall("`([^`]+)`", cell)]
        self._names = [name for name in quoted if _NAME_WITH_OWNER.fullmatch(name)]

    def __contains__(self, path):
        """Whether `path` is a removed name, ends in one, or lies inside one."""
        return any(re.search(rf"(^|\.){re.escape(name)}($|[.\[(])", path) for name in self._names)

    def taken_from(self, value, path):
        """A copy of the JSON value at `path`, without the removed keys."""
        if isinstance(value, list):
            return [self.taken_from(item, f"{path}[]") for item in value]
        if isinstance(value, dict):
            kept = [key for key in value if f"{path}.{key}" not in self]
            return {key: self.taken_from(value[key], f"{path}.{key}") for key in kept}
        return value
