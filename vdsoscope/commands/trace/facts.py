"""What the tracer has told so far."""

import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Problem
from vdsoscope.calls import FUNCTIONS
from vdsoscope.commands.trace.plan import Plan
from vdsoscope.commands.trace.problems import Wording, wording_of
from vdsoscope.commands.trace.request import Request
from vdsoscope.values import decode_name

if TYPE_CHECKING:
    from vdsoscope.commands.trace.callers import Callers


class Trouble(NamedTuple):
    program: str
    pid: int
    wording: Wording


@dataclass
class Facts:
    request: Request
    images: list[bytes] = field(default_factory=list)  # of the vDSOs that the plans are for
    plans: list[Plan] = field(default_factory=list)
    used_plans: set[int] = field(default_factory=set)
    troubles: dict[Trouble, None] = field(default_factory=dict)  # a set that keeps its order
    counts: list[protocol.CountMessage] = field(default_factory=list)
    programs: dict[int, str] = field(default_factory=dict)
    stacks: dict[int, list[int]] = field(default_factory=dict)
    unobserved_abis: set[int] = field(default_factory=set)  # we do not know which reads their vDSO serves

    @functools.cached_property
    def callers(self) -> "Callers":
        from vdsoscope.commands.trace.callers import Callers

        return Callers(self.images, for_syscalls=self.request.everything)

    def add_program(self, program: protocol.ProgramMessage) -> None:
        self.programs[program.pid] = _name(program)

    def add_problem(self, message: protocol.ProblemMessage) -> Trouble:
        problem = Problem(message.trouble.problem)
        refusal = self.plans[message.trouble.plan].refusal if problem is Problem.NO_PLAN else None
        wording = wording_of(problem, message.trouble.error, refusal)
        trouble = Trouble(_name(message.program), message.program.pid, wording)
        self.troubles[trouble] = None
        return trouble

    def plans_in_use(self) -> list[Plan]:
        return [self.plans[index] for index in sorted(self.used_plans)]

    def hooked(self) -> set[str]:
        """The functions whose calls can be seen, whether or not the filter wants them."""
        if self.request.no_vdso:
            return set(FUNCTIONS)
        return {name for plan in self.plans_in_use() for name in plan.hooked}

    def blind(self) -> set[str]:
        """The wanted functions whose calls are counted, but not all of their fallbacks."""
        return {name for plan in self.plans_in_use() for name in plan.blind} & self.request.wanted()

    def left_alone(self) -> list[tuple[str, str]]:
        """The name and the reason of each export that is not hooked."""
        return list(dict.fromkeys(pair for plan in self.plans_in_use() for pair in plan.left_alone))


def _name(program: protocol.ProgramMessage) -> str:
    return decode_name(bytes(program.name).partition(b"\0")[0])
