"""What the clock functions of a static libc do, by their code, and where the program calls them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.arch.base import CALL, JUMP
from vdsoscope.programs.libc import CLOCK_SYSCALLS, LIBC_FUNCTIONS, SIDE_EFFECT_OF, SIDE_EFFECTS, without_width
from vdsoscope.programs.libc_routes import GLIBC_ON_CLOCK_GETTIME, Route, Routes, names_looked_up, registers_rseq
from vdsoscope.programs.references import is_address_taken
from vdsoscope.programs.sites import Site
from vdsoscope.programs.static_libc import THIN, StaticLibc

_READS_THREAD = re.compile(r"[fg]s:\[(0x[0-9a-f]{3}|\w\w\w)\b|tpidr_el0")
_LONGEST_WRAPPER = 384  # bytes; i386's try two syscalls in turn
_LONGEST_SEEDING = 200  # instructions
_GLIBC_WITH_RSEQ = 34  # with Red Hat's backport


class _Wrapper(NamedTuple):
    start: int
    callers: list[int]
    route: Route


class StaticClocks:
    """A wrapper is known by its syscall or its address in the vsyscall page, with or without symbols."""

    def __init__(self, libc: StaticLibc, sites: list[Site]) -> None:
        self._libc, self._program = libc, libc.program
        self._names = names_looked_up(self._program)
        self._has_rseq = libc.name == "glibc" and registers_rseq(self._program)
        self._getrandom_sites = [site.address for site in sites if site.name == "getrandom"]
        self._wrappers = list(self._find_wrappers(sites))
        found = {wrapper.route for wrapper in self._wrappers}
        # These names are the program's own, since libc's function does without them.
        self.unused_names = {
            name for kind, name in found if kind in ("syscall", "vsyscall") and Route("vdso", name) not in found
        }
        vdso = self._names - self.unused_names
        if Route("vdso", "clock_gettime") not in found and "clock_gettime" in self.unused_names:
            vdso = frozenset()  # a libc that uses the vDSO at all does so for clock_gettime
        oldest = GLIBC_ON_CLOCK_GETTIME if vdso else 0
        self.routes = Routes(
            self._program.elf.abi,
            libc.name == "musl",
            _GLIBC_WITH_RSEQ if self._has_rseq else oldest,
            vdso,
            frozenset(name for kind, name in found if kind == "vsyscall"),
            self._has_rseq,
        )

    def _find_wrappers(self, sites: list[Site]) -> Iterator[_Wrapper]:
        inside: dict[int, list[Site]] = {}
        callers: dict[int, list[int]] = {}
        for site in sites:
            if site.name in CLOCK_SYSCALLS and site.address >= (self._libc.start or 0):
                start, callers[start] = self._libc.function_around(site.address)
                inside.setdefault(start, []).append(site)
        for start, own in inside.items():
            if route := self._route(start, own):
                yield _Wrapper(start, callers[start], route)

    def _route(self, start: int, sites: list[Site]) -> Route | None:
        bounds = self._program.function_at(start)
        end = bounds[1] if bounds else sites[0].address + THIN
        body = [insn for insn in self._libc.instructions_from(start, 200) if insn.pc < end]
        syscalls = [without_width(site.name or "") for site in sites if site.kind == "syscall"]
        if "getcpu" in syscalls and self._has_rseq and any(_READS_THREAD.search(insn.text) for insn in body[:12]):
            return Route("rseq", "sched_getcpu")
        if any(insn.flow in (CALL, JUMP) and insn.target is None and "gs:" not in insn.text for insn in body):
            for name in syscalls:
                if name in self._names:
                    return Route("vdso", name)
        if (end if bounds else sites[0].address) - start > _LONGEST_WRAPPER:
            return None  # it has other work, as a timed wait has
        # With both, as in 2.17's sched_getcpu, the vsyscall page is only for a kernel without the syscall.
        return Route("syscall", syscalls[0]) if syscalls else Route("vsyscall", sites[0].name or "")

    def uses(self) -> Iterator[Site]:
        if self._libc.has_symbols:
            return self._uses_by_name()
        return self._uses_without_symbols()

    def kinds_on_the_way(self) -> set[str]:
        """The kinds of finding that libc's other functions come to, where no symbol says which functions they are."""
        if self._libc.has_symbols:
            return set()
        kinds = set()
        for wrapper in self._wrappers:
            if any(self._may_run(call) and not self._stands_in_for_getrandom(call) for call in wrapper.callers):
                kinds.add(wrapper.route.kind)
        return kinds

    def _may_run(self, call: int) -> bool:
        """Whether the call is in a function of libc's that is used. The linker keeps some unused ones too."""
        if not self._libc.holds(call):
            return False
        if not self._program.function_at(call):
            return True
        start, callers = self._libc.function_around(call)
        return bool(callers) or is_address_taken(self._program, start)

    def _stands_in_for_getrandom(self, call: int) -> bool:
        """glibc's malloc, which every program has, takes a seed from the clock if getrandom fails."""
        if not (bounds := self._program.function_at(call)):
            return False
        reached = {bounds}
        for insn in self._libc.instructions_from(bounds[0], _LONGEST_SEEDING):
            if insn.pc < bounds[1] and insn.flow == CALL and insn.target:
                reached.add(self._program.function_at(insn.target) or bounds)
        return any(start <= site < end for site in self._getrandom_sites for start, end in reached)

    def _uses_by_name(self) -> Iterator[Site]:
        seen = set()
        for name in (*LIBC_FUNCTIONS, *SIDE_EFFECT_OF):
            if (route := self.routes.of(name)) is None:
                continue
            for call in self._libc.named_callers(name):
                if call not in seen:  # under an alias
                    seen.add(call)
                    yield Site(*route, call, f"{name} in libc", in_libc=True)

    def _uses_without_symbols(self) -> Iterator[Site]:
        for start, callers, route in self._wrappers:
            if route == ("syscall", "getcpu") and self.routes.of("getcpu") is None:
                continue
            for call in (*self._libc.uses(callers), *self._libc.pointers_to(start)):
                yield Site(*route, call, "libc", in_libc=True)
        for effect in SIDE_EFFECTS:
            name = effect.callers.split()[0]
            places = (at for text in effect.markers for at in self._program.find(text, self._program.loaded))
            marker = next(places, None)
            if marker is not None and (along := self.routes.of(name)):
                yield Site(*along, marker, f"{name} in libc", in_libc=True)
