"""One run under the hook: what was asked for, and what the engine has learnt about the vDSOs that it met."""

import functools
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from vdsoscope.engine.actions import Actions
from vdsoscope.engine.patching.plan import Plan, plan_for
from vdsoscope.engine.target import Target

if TYPE_CHECKING:
    from vdsoscope.engine.callers.answers import Callers


class Start(NamedTuple):
    """The moment from which the tracer measures every time that it reports."""

    monotonic_ns: int
    wall_ns: int

    @classmethod
    def now(cls) -> "Start":
        return cls(time.monotonic_ns(), time.time_ns())


@dataclass
class Session:
    """A command makes a session and passes it to `tracer.run`. It may read the session during the run and after."""

    target: Target
    actions: Actions = field(default_factory=Actions)
    is_foreground: bool = False  # this process stands in for the command, as foreground.py describes
    start: Start = field(default_factory=Start.now)

    images: list[bytes] = field(default_factory=list, init=False)  # each vDSO that the tracer has met
    plans: list[Plan] = field(default_factory=list, init=False)  # one for each of `images`
    used_plans: set[int] = field(default_factory=set, init=False)  # the indexes of those that were installed
    command_pid: int = field(default=0, init=False)  # once it has started
    sees_vsyscalls: bool = field(default=False, init=False)

    def add_image(self, image: bytes) -> Plan:
        self.images.append(image)
        self.plans.append(plan_for(image))
        return self.plans[-1]

    def plans_in_use(self) -> list[Plan]:
        return [self.plans[index] for index in sorted(self.used_plans)]

    @functools.cached_property
    def callers(self) -> "Callers":
        """Unwinds stacks and names their frames. The import is slow, so a plain count must not use this."""
        from vdsoscope.engine.callers.answers import Callers

        actions = self.actions
        return Callers(self.images, actions.watches_syscalls, actions.skip, actions.native)

    def reuse_callers(self, earlier: "Session") -> None:
        """Keep the files that an earlier session on the same process has read, if it named frames in the same way."""
        is_alike = (earlier.actions.skip, earlier.actions.native) == (self.actions.skip, self.actions.native)
        if "callers" in vars(earlier) and is_alike:
            self.callers = earlier.callers
