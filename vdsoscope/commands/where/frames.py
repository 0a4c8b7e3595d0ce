"""What a line from a profiler, a debugger or a crash reporter says of the vDSO, before any image is consulted."""

import re
import uuid
from typing import NamedTuple

from vdsoscope.listing.addresses import HEX

SMALLEST_ABSOLUTE = 1 << 20
SYMBOL = r"[A-Za-z_][\w.$]*(?:@@?[\w.]+)?"
# No other object has such names. The kernel and libm have some that start with __kernel_ too.
OWN_NAME = r"__vdso_\w+|__kernel_(?:compat_)?(?:clock_get\w+|get(?:timeofday|cpu|random)|time|vsyscall|\w*sigreturn)"

_NAMES = (
    r"\[vdso(?:32|x32)?\]",  # the kernel, and perf
    r"\[vdso:[0-9a-f]+\]",  # Android 8, with the base
    r"(?<![\w-])linux-(?:vdso(?:32|64)?|gate)\.so(?:\.1)?",  # the sonames. Breakpad says linux-gate.so on any ABI
    r"/tmp/perf-vdso(?:32|x32)?\.so-\w{6}",  # perf's copy
    r"system-supplied DSO",  # gdb
)
_VDSO = f"(?:{'|'.join(_NAMES)})"
_MODULE = re.compile(_VDSO)
_NARROW_MODULE = re.compile(r"vdsox?32|gate\.so\.1")
_NARROW_SYMBOL = re.compile(r"__kernel_vsyscall|__kernel_sigreturn|\w+time64")
_NAMED = rf"(?P<symbol>{SYMBOL})(?: ?\+ ?(?P<displacement>0x[0-9a-f]{{1,16}}|\d{{1,19}})\b)?"


def _patterns(*texts: str) -> tuple[re.Pattern[str], ...]:
    return tuple(map(re.compile, texts))


# In each list the first pattern that matches counts.
_BASES = _patterns(
    rf"^({HEX})-{HEX} r.xp .*\[vdso\]$",  # /proc/PID/maps, and the JVM's copy of it
    rf"^({HEX})\s+0x\w+\s+0x\w+\s+0x0\s.*\[vdso\]$",  # gdb's `info proc mappings`
    rf"system-supplied DSO at ({HEX})",
    rf"PERF_RECORD_MMAP[^[]*\[({HEX})\(0x\w+\) @ ",
    rf"^({HEX}) - {HEX}\s+{_VDSO}",  # minidump_stackwalk
    rf"^Module\|{_VDSO}\|(?:[^|]*\|){{3}}({HEX})\|",  # the same, with -m
    rf"^({HEX})\+0x\w+ \w+@0x\w+ .*{_VDSO}",  # eu-unstrip -n
)
_BUILD_IDS = _patterns(
    r"(?i)\bbuild[- ]?id:? ([0-9a-f]{16,64})\b",  # the sanitizers, Android and systemd-coredump
    r"(?:^|\s)([0-9a-f]{40})[@\s]",  # perf buildid-list and eu-unstrip
)
_BREAKPAD_ID = re.compile(r"\b(?!0{32})([0-9A-F]{32})0\b")
_KERNEL_LOG = re.compile(rf"\bip[ :]({HEX}) .* in {_VDSO}\[(?:{HEX},)?({HEX})\+")
_NUMBERS = _patterns(  # an offset or an absolute address, as its size tells
    rf"{_VDSO}(?:\s*|\()[+@]\s*({HEX})\b",  # the JVM, glibc, systemd-coredump, the sanitizers and Breakpad
    rf"(?<!\S)((?:0x)?[0-9a-f]{{3,16}})\s+(?:(?!{HEX}\s)\S+\s+)?\({_VDSO}\)",  # perf script
    rf"\bpc ({HEX})\s+{_VDSO}",  # Android
    rf"\|{_VDSO}\|\|\|\|({HEX})$",  # minidump_stackwalk -m
    rf"\[\.\]\s+({HEX})(?!\S)",  # perf report
)
_ADDRESSES = _patterns(r"#\d+:?\s+(0x[0-9a-f]{6,16})\b", r"\[(0x[0-9a-f]{6,16})\]")
_WIDE = re.compile(r"vdso64|\bpc [0-9a-f]{16}\s")  # Android may print 8 digits for either width
_SYMBOLS = _patterns(
    rf"{_VDSO}(?:[!`(]|\s+\(){_NAMED}(?![\w:])",  # Breakpad and .NET's tools, lldb, glibc, Android
    rf"\|{_VDSO}\|(?P<symbol>{SYMBOL})\|\|\|(?P<displacement>0x[0-9a-f]{{1,16}})$",
    rf"{_VDSO}\+{HEX}\]\s+{_NAMED}",  # the JVM
    rf"(?<!\S)(?!{HEX}\s){_NAMED}\s+\({_VDSO}",  # perf script, the sanitizers and systemd-coredump
    rf"\[\.\]\s+(?!{HEX}(?!\S)){_NAMED}",  # perf report
)
_OWN_SYMBOL = re.compile(rf"(?:\b(?P<address>(?:0x)?[0-9a-f]{{8,16}}):?\s+(?:in\s+|<)?)?\b(?=(?:{OWN_NAME})\b){_NAMED}")
_LABELLED = re.compile(rf"\b(?P<address>0x[0-9a-f]{{8,16}}):?\s+(?:in\s+|<){_NAMED}")  # gdb and the sanitizers


class Frame(NamedTuple):
    """The facts of one line. Those of a line that lists the module name no place."""

    module: str = ""  # as it is written; empty if the line does not name it
    offset: int | None = None
    address: int | None = None  # in the process
    symbol: str | None = None
    displacement: int | None = None  # from the symbol
    base: int | None = None
    build_id: str | None = None  # Breakpad gives only its first 16 bytes
    bits: int | None = None

    @property
    def names_a_place(self) -> bool:
        return self.base is None and (self.offset, self.address, self.symbol) != (None, None, None)


def _first(patterns: tuple[re.Pattern[str], ...], line: str) -> re.Match[str] | None:
    return next((found for pattern in patterns if (found := pattern.search(line))), None)


def _number(patterns: tuple[re.Pattern[str], ...], line: str) -> int | None:
    return int(found[1], 16) if (found := _first(patterns, line)) else None


def _symbol(found: re.Match[str] | None) -> tuple[str | None, int | None]:
    """A displacement is decimal unless it has 0x, as gdb and Android write it."""
    if not found:
        return None, None
    digits = found["displacement"]
    return found["symbol"].partition("@")[0], int(digits, 16 if "x" in digits else 10) if digits else None


def _build_id(line: str) -> str | None:
    if found := _first(_BUILD_IDS, line):
        return found[1].lower()
    return uuid.UUID(found[1]).bytes_le.hex() if (found := _BREAKPAD_ID.search(line)) else None


def bits_of(address: int) -> int:
    """No kernel puts a 64-bit vDSO in the lowest 4 GiB."""
    return 64 if address >> 32 else 32


def _with_bits(frame: Frame, line: str) -> Frame:
    if _NARROW_MODULE.search(frame.module) or _NARROW_SYMBOL.fullmatch(frame.symbol or ""):
        return frame._replace(bits=32)
    if absolute := frame.address or frame.base:
        return frame._replace(bits=bits_of(absolute))
    return frame._replace(bits=64) if _WIDE.search(line) else frame


def _in_module(module: str, line: str) -> Frame:
    if (base := _number(_BASES, line)) is not None:
        return Frame(module, base=base, build_id=_build_id(line))
    if found := _KERNEL_LOG.search(line):
        return Frame(module, int(found[1], 16) - int(found[2], 16), int(found[1], 16))
    offset, address = _number(_NUMBERS, line), _number(_ADDRESSES, line)
    if offset is not None and offset >= SMALLEST_ABSOLUTE:
        offset, address = None, offset
    if address is not None and address < SMALLEST_ABSOLUTE:
        address = None
    named = _first(_SYMBOLS, line) or _OWN_SYMBOL.search(line)
    return Frame(module, offset, address, *_symbol(named), build_id=_build_id(line))


def frame_at(address: int, line: str) -> Frame:
    """For an address that is known to be in the vDSO, so that a name as common as `time` beside it is the vDSO's."""
    label = next((found for found in _LABELLED.finditer(line) if int(found["address"], 16) == address), None)
    return Frame("", None, address, *_symbol(label), bits=bits_of(address))


def may_have_frame(line: str) -> bool:
    """A quick test, which most lines of a profile fail."""
    return "vdso" in line or "linux-gate" in line or "__kernel_" in line or "supplied DSO" in line


def frame_in(line: str, module: str = "") -> Frame | None:
    """None if the line names neither the vDSO nor one of its symbols. `module` is what a heading has said."""
    if found := _MODULE.search(line):
        module = found[0]
    if module:
        return _with_bits(_in_module(module, line), line)
    if (found := _OWN_SYMBOL.search(line)) and (found["address"] or found["displacement"]):
        address = int(found["address"] or "0", 16)
        return _with_bits(Frame("", None, address if address >= SMALLEST_ABSOLUTE else None, *_symbol(found)), line)
    return None
