"""What the tracer has told so far."""

import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Problem
from vdsoscope.calls import FUNCTIONS
from vdsoscope.commands.trace.costs import Costs
from vdsoscope.commands.trace.ledger import Ledger
from vdsoscope.commands.trace.problems import LEFT_BEHIND, Wording, wording_of
from vdsoscope.commands.trace.request import Request
from vdsoscope.engine.patching.plan import Plan
from vdsoscope.gates import Gap
from vdsoscope.values import decode_name

if TYPE_CHECKING:
    from vdsoscope.engine.callers.answers import Callers


_MOST_TROUBLES = 10_000  # a long trace may meet any number of processes that cannot be hooked


class Trouble(NamedTuple):
    program: str
    pid: int
    wording: Wording

    @property
    def gap(self) -> Gap:
        return Gap(f"{self.program} (pid {self.pid})", self.wording.cause, self.wording.remedy)


@dataclass
class Facts:
    request: Request
    images: list[bytes] = field(default_factory=list)  # of the vDSOs that the plans are for
    plans: list[Plan] = field(default_factory=list)
    used_plans: set[int] = field(default_factory=set)
    troubles: dict[Trouble, None] = field(default_factory=dict)  # a set that keeps its order
    unnamed_troubles: int = 0
    left_behind: dict[Wording, list[Trouble]] = field(default_factory=dict)
    gaps: dict[Gap, None] = field(default_factory=dict)  # those that belong to no one process
    ledger: Ledger = field(default_factory=Ledger)
    costs: Costs = field(default_factory=Costs)
    sees_vsyscalls: bool = False
    has_unwatched_time: bool = False  # the cgroups have used more CPU time than the traced processes
    programs: dict[int, str] = field(default_factory=dict)
    threads: dict[int, str] = field(default_factory=dict)
    stacks: dict[int, list[int]] = field(default_factory=dict)
    unobserved_abis: set[int] = field(default_factory=set)  # we do not know which reads their vDSO serves

    @functools.cached_property
    def callers(self) -> "Callers":
        from vdsoscope.engine.callers.answers import Callers

        request = self.request
        return Callers(self.images, request.everything, request.skip, request.native)

    def inherit_callers(self, earlier: "Facts") -> None:
        """Files that have been read for one block of a process serve the next."""
        is_alike = (earlier.request.skip, earlier.request.native) == (self.request.skip, self.request.native)
        if "callers" in vars(earlier) and is_alike:
            self.callers = earlier.callers

    def add_program(self, program: protocol.ProgramMessage) -> None:
        self.programs[program.pid] = name_in(program)

    def add_problem(self, message: protocol.ProblemMessage) -> Trouble:
        problem = Problem(message.trouble.problem)
        refusal = self.plans[message.trouble.plan].refusal if problem is Problem.NO_PLAN else None
        wording = wording_of(problem, message.trouble.error, refusal)
        trouble = Trouble(name_in(message.program), message.program.pid, wording)
        if problem in LEFT_BEHIND:
            self.left_behind.setdefault(wording, []).append(trouble)
        else:
            self.add_trouble(trouble)
        return trouble

    def add_trouble(self, trouble: Trouble) -> None:
        if len(self.troubles) < _MOST_TROUBLES or trouble in self.troubles:
            self.troubles[trouble] = None
        else:
            self.unnamed_troubles += 1

    def add_gap(self, gap: Gap) -> None:
        self.gaps[gap] = None

    def has_trouble(self, pid: int) -> bool:
        return any(trouble.pid == pid for trouble in self.troubles)

    def add_thread(self, thread: protocol.ThreadMessage) -> None:
        self.threads[thread.tid] = name_in(thread)

    def forget_unused_names(self) -> None:
        """Once all that has been counted has been told. A process that counts later is named again."""
        keys = [change.key for change in self.ledger.whole()] if self.programs else []
        self.programs = {key.pid: self.programs[key.pid] for key in keys if key.pid in self.programs}
        self.threads = {key.tid: self.threads[key.tid] for key in keys if key.tid in self.threads}

    def plans_in_use(self) -> list[Plan]:
        return [self.plans[index] for index in sorted(self.used_plans)]

    def hooked(self) -> set[str]:
        """The functions whose calls can be seen, whether or not the filter wants them."""
        if self.request.no_vdso:
            return set(FUNCTIONS)
        return {name for plan in self.plans_in_use() for name in plan.hooked}

    def blind(self) -> set[str]:
        """The wanted functions whose calls are counted, but not all of their fallbacks."""
        return {name for plan in self.plans_in_use() for name in plan.blind} & self.request.wanted_functions()

    def left_alone(self) -> list[tuple[str, str]]:
        """The name and the reason of each export that is not hooked."""
        return list(dict.fromkeys(pair for plan in self.plans_in_use() for pair in plan.left_alone))


def name_in(message: protocol.ProgramMessage | protocol.ThreadMessage) -> str:
    return decode_name(bytes(message.name).partition(b"\0")[0])
