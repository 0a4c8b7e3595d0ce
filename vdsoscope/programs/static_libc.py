"""Tell a static program's own code from the libc that was linked in, with or without symbols.

The linker places libc after the program's objects and other libraries, starting with the function that the
entry point calls. What libc merely contains is no finding; a call from the program into it is.
"""

import itertools
import re
from collections.abc import Iterator

from vdsoscope.arch.base import CALL, JUMP, RETURN, Insn
from vdsoscope.arch.state import STACK, State, known
from vdsoscope.image.flow import Code
from vdsoscope.programs.decoding import Decoder
from vdsoscope.programs.pointers import Pointers
from vdsoscope.programs.references import calls_into, calls_to
from vdsoscope.programs.sites import Site

_MUSL_STARTS = (
    b"\x48\x31\xed\x48\x89\xe7\x48\x8d\x35",
    b"\x31\xed\x89\xe0\x83\xe4\xf0\x50\x50\xe8",
    b"\x1d\0\x80\xd2\x1e\0\x80\xd2\xe0\x03\0\x91",
)
_LOADS_33 = {"x86_64": b"\xbf\x21\0\0\0", "i386": b"\x6a\x21", "aarch64": b"\x20\x04\x80\xd2"}
_FIRST_ARGUMENT: dict[str, str | int] = {"x86_64": "di", "i386": 4, "aarch64": "x0"}  # a register or a stack slot
THIN = 256  # bytes in a wrapper such as musl's time()
_MOST_OWN = 40  # different raw syscalls that a program is believed to make itself
_MOST_LOOKUPS = 400


class StaticLibc:
    def __init__(self, decoder: Decoder, sites: list[Site]) -> None:
        self.decoder, self.program = decoder, decoder.program
        self.lookups = _MOST_LOOKUPS
        self._pointers = Pointers(self.program.elf)
        entry = self.program.elf.entry
        is_musl = b"".join(insn.raw for insn in self.instructions_from(entry, 6)).startswith(_MUSL_STARTS)
        self.name = (
            "musl"
            if is_musl
            else "glibc"
            if self.program.contains(b"GLIBC_TUNABLES") or self.program.contains(b"FATAL: kernel too old")
            else None
        )
        symbol = self.program.symbol_named("__libc_start_main")
        self.has_symbols = symbol is not None
        self.start_main = symbol.start if symbol else self._first_far_call(entry)
        self.start = self._find_start(entry, self.start_main) if self.name and self.start_main else None
        self.end = 1 << 64
        # A linker that sorts sections puts the program elsewhere. Then libc is taken to be where the syscalls are.
        entries = [site for site in sites if site.kind == "syscall"]
        self.has_exec = any(site.name in ("execve", "execveat") for site in entries)  # only linked in if it is used
        own = {site.name for site in entries if site.address < (self.start or 0)}
        self.is_guess = self.start is not None and (
            any(main >= self.start for main in self._pointers_at(entry))
            or (len(own) > _MOST_OWN and not self.program.go)
        )
        if self.is_guess and entries:
            first, last = entries[0].address, entries[-1].address
            self.start = min(self.start or first, (self.program.function_at(first) or (first, 0))[0])
            self.end = (self.program.function_at(last) or (0, last + THIN))[1]

    def instructions_from(self, pc: int, count: int) -> Iterator[Insn]:
        if span := self.program.span_at(pc):
            at = span.offset + pc - span.address
            code = Code(self.decoder.arch, pc, self.program.data[at : min(at + 16 * count, span.offset + span.size)])
            while count and (insn := code.at(pc)):
                yield insn
                pc, count = insn.after, count - 1

    def _first_far_call(self, entry: int) -> int | None:
        far = (
            i.target
            for i in self.instructions_from(entry, 250)
            if i.flow in (CALL, JUMP) and i.target and i.target > i.pc + 0x90 and len(i.raw) > 2
        )
        return next(far, None)

    def _find_start(self, entry: int, main: int) -> int:
        bounds = self.program.function_at(main)
        body = [
            insn for insn in self.instructions_from(main, 2000 if bounds else 20) if not bounds or insn.pc < bounds[1]
        ]
        # Its own object's helpers come just before it.
        helpers = [
            i.target
            for i in body
            if i.flow in (CALL, JUMP) and i.target and max(entry + 0x100, main - 0x2000) < i.target < main
        ]
        return min([main, *helpers])

    def _pointers_at(self, entry: int) -> list[int]:
        """The code that the entry point hands to libc as its first argument: main."""
        arch, state = self.decoder.arch, State({"sp": known(STACK, 0)})
        for insn in self.instructions_from(entry, 40):
            if insn.flow in (CALL, JUMP) and insn.target and insn.target >= (self.start or 0):
                value = self.decoder.first_argument(insn, state)
                return [at for at in value.choices if self.program.span_at(at)] if value else []
            arch.step(insn, state)
        return []

    @property
    def is_exhausted(self) -> bool:
        return self.lookups <= 0

    def _callers(self, target: int) -> list[int]:
        self.lookups -= 1
        return calls_to(self.program, target) if self.lookups > 0 else []

    def holds(self, address: int) -> bool:
        """Its cold parts, such as abort, lie before the entry point."""
        if self.start is None or address >= self.start:
            return self.start is not None and address < self.end
        bounds = self.program.function_at(address) if address < self.program.elf.entry else None
        return bool(bounds and any(call >= self.start for call in self._callers(bounds[0])))

    def function_around(self, address: int) -> tuple[int, list[int]]:
        """The start of the function around `address`, and its callers. musl has no unwind tables to say."""
        if bounds := self.program.function_at(address):
            return bounds[0], self._callers(bounds[0])
        swept = list(self.instructions_from(max(address - 2 * THIN & -4, self.start or 0), 2 * THIN))
        padding = self.decoder.arch.is_padding
        starts = [
            b.pc
            for a, b in itertools.pairwise(swept)
            if b.pc <= address and not padding(b) and (a.flow in (JUMP, RETURN) or padding(a))
        ]
        for start in reversed(starts):
            if callers := [
                call
                for call in self._callers(start)
                if not start - THIN <= call <= address + THIN or self._is_call(call)
            ]:
                return start, callers
            if self.pointers_to(start):  # it is called through the global offset table
                return start, []
        return address, []

    def _is_call(self, address: int) -> bool:
        return next(self.instructions_from(address, 1)).flow == CALL

    def uses(self, callers: list[int], depth: int = 0) -> Iterator[int]:
        """Calls from the program, directly or through libc's thin wrappers."""
        for call in callers:
            if not self.holds(call):
                yield call
            elif depth == 0 and call >= (self.start or 0):
                start, outer = self.function_around(call)
                bounds = self.program.function_at(call)
                yield from self.uses(outer, 1) if (bounds[1] - start if bounds else 3 * (call - start)) < THIN else ()

    def pointers_to(self, function: int) -> list[int]:
        """Where its address is stored. libc calls these functions only by name."""
        places = itertools.islice(self._pointers.to(function), 16)
        return list(dict.fromkeys(at for at in places if at % self.decoder.arch.word == 0))

    def named_callers(self, name: str) -> list[int]:
        if not (symbol := self.program.symbol_named(name)) or not self.holds(symbol.start):
            return []
        return [
            *(call for call in self._callers(symbol.start) if not self.holds(call)),
            *self.pointers_to(symbol.start),
        ]

    def getauxval_callers(self) -> list[int]:
        """Without symbols: calls with AT_SYSINFO_EHDR of a short function that only steps through pairs of words."""
        if self.has_symbols:
            return self.named_callers("getauxval")
        arch, found = self.decoder.arch, []
        for _, address in zip(range(200), self.program.find(_LOADS_33[arch.abi], self.program.code), strict=False):
            call = next((insn for insn in self.instructions_from(address, 12) if insn.flow in (CALL, JUMP)), None)
            if call and call.target and call.target >= (self.start or 0) > call.pc:
                body = list(
                    itertools.takewhile(lambda insn: insn.flow != RETURN, self.instructions_from(call.target, 40))
                )
                strides = any(re.search(rf"(add|ldr|lea) .*\b(0x10|{2 * arch.word})\]?!?$", insn.text) for insn in body)
                found += [call.pc] * (strides and not any(insn.entry for insn in body))
        return found

    def syscall_functions(self, sites: list[Site]) -> list[int]:
        """The address of syscall(), which is the one short function whose syscall number is its caller's choice."""
        if self.has_symbols:
            symbol = self.program.symbol_named("syscall")
            return [symbol.start] if symbol else []
        found = []
        for site in (site for site in sites if site.name is None and site.address >= (self.start or 0)):
            bounds = self.program.function_at(site.address)
            start = bounds[0] if bounds else self._start_of_straight_code(site.address)
            if site.address - start < THIN and self._passes_first_argument(start, site.address):
                found.append(start)
        return found

    def _start_of_straight_code(self, site: int) -> int:
        """With no unwind table. The code that runs straight to `site` may begin in a function that never returns."""
        swept = [insn for insn in self.instructions_from(site - THIN, THIN) if insn.pc < site]
        straight = list(itertools.takewhile(lambda insn: insn.flow not in (RETURN, JUMP), reversed(swept)))
        starts = [insn.pc for insn in straight if not self.decoder.arch.is_padding(insn)] or [site]
        called = calls_into(self.program, range(starts[-1], site + 1))
        return next((pc for pc in starts if pc in called), starts[-1])

    def _passes_first_argument(self, start: int, site: int) -> bool:
        """Whether the function's first argument is the number of the syscall at `site`."""
        arch, mark = self.decoder.arch, known("first argument", 0)
        state = State({"sp": known(STACK, 0), _FIRST_ARGUMENT[arch.abi]: mark})
        for insn in itertools.takewhile(lambda insn: insn.pc < site, self.instructions_from(start, THIN)):
            if insn.flow != CALL:
                arch.step(insn, state)
        return state.get(arch.number_register) == mark
