"""The descendants that an attach does not reach, as they were there before it."""

import os
from dataclasses import dataclass, field

from vdsoscope.host.process import descendants_of, is_hidden, status_of


@dataclass
class ExistingDescendants:
    """Looks twice. The first look has those that end at once, and the second those born just before the attach."""

    roots: list[int]
    tracer: int
    _before: dict[int, str] = field(default_factory=dict)

    def _look(self) -> dict[int, str]:
        return descendants_of(self.roots, but_for=os.getpid())  # a root may be the shell that runs us

    def _tracer_of(self, pid: int) -> int | None:
        """0 if it has none or /proc hides it, and None if it has gone."""
        if tracer := status_of(pid).get("TracerPid"):
            return int(tracer)
        return 0 if is_hidden(pid) else None

    def look_before_attach(self) -> None:
        self._before = self._look()

    def not_followed(self) -> dict[int, str]:
        """Their names, by pid. For the moment after the attach."""
        left = {pid: name for pid, name in self._before.items() if self._tracer_of(pid) != self.tracer}
        later = {pid: name for pid, name in self._look().items() if self._tracer_of(pid) not in (self.tracer, None)}
        return dict(sorted((left | later).items()))
