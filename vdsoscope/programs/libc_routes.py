"""Which way a libc takes for each clock function: the vDSO, rseq, the vsyscall page or a syscall.

That is read from the libc itself. Its version would mislead: Red Hat's 2.34 has the rseq of 2.35, and its 2.39
the vDSO getrandom of 2.41.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from vdsoscope.arch.base import CALL, NEXT
from vdsoscope.calls import FUNCTIONS
from vdsoscope.image.flow import Code
from vdsoscope.programs.decoding import Decoder
from vdsoscope.programs.libc import LIBC_FUNCTIONS, SIDE_EFFECT_OF, without_width
from vdsoscope.programs.program import Program
from vdsoscope.programs.sites import vsyscall_sites

GLIBC_ON_CLOCK_GETTIME = 31  # from 2.31, glibc's own code reads the time through clock_gettime alone
_I386_ON_CLOCK_GETTIME = 32  # and from 2.32 so do time and gettimeofday on i386, to get past 2038
_BANNER = b" release version 2."  # symbol versions can be newer than the release, by backports, or older
_CALL_WITHIN = 10  # bytes: the load, and a call through its register


class Route(NamedTuple):
    kind: str
    name: str


class Routes(NamedTuple):
    abi: str | None
    is_musl: bool
    glibc: int  # N of 2.N; for a static one, the oldest that it can be
    vdso: frozenset[str]  # the functions that it looks up there
    vsyscall: frozenset[str]  # those whose address in that page it holds
    has_rseq: bool

    def of(self, symbol: str) -> Route | None:
        """What a call of this library function comes to. None if it is no concern of an audit."""
        if symbol == "sched_getcpu" and self.has_rseq:
            return Route("rseq", symbol)
        function = self._function_under(symbol)
        if function is None:
            return None
        if function in self.vdso:  # then the vsyscall page is only for a kernel without a vDSO
            return Route("vdso", function)
        if function in self.vsyscall:
            return Route("vsyscall", function)
        vdso_lacks_it = function == "getcpu" and self.abi == "aarch64"
        if symbol in SIDE_EFFECT_OF or function == "getrandom" or vdso_lacks_it:
            return None
        return Route("syscall", function)

    @property
    def vsyscalls(self) -> list[str]:
        """The functions that have no other way."""
        return sorted(self.vsyscall - self.vdso)

    def _function_under(self, symbol: str) -> str | None:
        is_old = not self.is_musl and self.glibc < GLIBC_ON_CLOCK_GETTIME
        if effect := SIDE_EFFECT_OF.get(symbol):
            if self.is_musl:
                return effect.musl
            function = effect.old_glibc if is_old else effect.glibc
        elif symbol == "ftime" and is_old:
            function = "gettimeofday"
        else:
            function = LIBC_FUNCTIONS.get(symbol)
        if function in ("time", "gettimeofday"):
            if self.is_musl or (self.abi == "i386" and self.glibc >= _I386_ON_CLOCK_GETTIME):
                return "clock_gettime"
            if function == "time" and self.abi == "aarch64":  # which has no such syscall
                return "gettimeofday" if is_old else "clock_gettime"
        return function


def vdso_prefix(abi: str | None) -> str:
    return "__kernel_" if abi == "aarch64" else "__vdso_"


def names_looked_up(libc: Program) -> frozenset[str]:
    prefix = vdso_prefix(libc.elf.abi)
    names = {name for name in FUNCTIONS if libc.contains(f"{prefix}{name}\0".encode())}
    if "clock_gettime64" in names:  # then it tries the 64-bit clock_getres first, if only as a syscall
        names.discard("clock_getres")
    return frozenset(map(without_width, names))


def registers_rseq(libc: Program) -> bool:
    return libc.contains(b"glibc.pthread.rseq")


def of_shared_file(libc: Program) -> Routes:
    """An address in the vsyscall page that is not called at once is the default of a look-up in the vDSO.

    That shows the look-ups of the oldest versions, which ask for plain names such as "gettimeofday".
    """
    decoder, vdso, called = Decoder(libc), set(names_looked_up(libc)), set[str]()
    for site in vsyscall_sites(decoder):
        code = Code(decoder.arch, site.address, libc.bytes_at(site.address, _CALL_WITHIN))
        flows = (insn.flow for insn in code.sweep(site.address, site.address + _CALL_WITHIN) if insn.flow != NEXT)
        is_called = next(flows, None) == CALL
        if is_called or not libc.contains(b"LINUX_2.6\0"):
            called.add(site.name or "")
        else:
            vdso.add(site.name or "")
    banner = next(libc.find(_BANNER, libc.loaded), None)
    release = re.match(rb"\d+", libc.bytes_at(banner + len(_BANNER), 3)) if banner else None
    return Routes(
        libc.elf.abi, False, int(release[0]) if release else 0, frozenset(vdso), frozenset(called), registers_rseq(libc)
    )


def joined(parts: Iterable[Routes]) -> Routes:
    """glibc is spread over several files: the loader looks some functions up, and libc or librt the rest."""
    first, *others = parts
    for part in others:
        first = first._replace(
            glibc=max(first.glibc, part.glibc),
            vdso=first.vdso | part.vdso,
            vsyscall=first.vsyscall | part.vsyscall,
            has_rseq=first.has_rseq or part.has_rseq,
        )
    return first


def assumed(abi: str | None, is_musl: bool) -> Routes:
    """For a libc that could not be read: a recent one."""
    functions = {"clock_gettime", "getcpu"}
    if not is_musl:
        functions |= {"clock_getres", "gettimeofday", "time"}
    if abi != "x86_64":
        functions.remove("getcpu")
    return Routes(abi, is_musl, _I386_ON_CLOCK_GETTIME, frozenset(functions), frozenset(), has_rseq=False)
