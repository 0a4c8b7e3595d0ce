"""The fault that a handler was dealing with when its process was dumped, from the kernel's frame on the stack."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.image.core_state import (
    AARCH64_REGISTERS,
    SEGV_ACCERR,
    SEGV_MAPERR,
    SI_KERNEL,
    SIGBUS,
    SIGFPE,
    SIGILL,
    SIGINFO_SIZE,
    SIGSEGV,
    SIGSYS,
    CoreState,
    Signal,
    Thread,
    parse_siginfo,
)

_SEARCHED = 1 << 20  # bytes above the stack pointer; the JVM's handler takes tens of KiB
_LARGEST_FRAME = 16 << 10  # with AMX's registers
_GENERAL_PROTECTION, _PAGE_FAULT = 13, 14
_FAULTS = (SIGSEGV, SIGBUS)


class _Format(NamedTuple):
    mark: bytes  # a pattern that every frame has
    mark_at: int  # this and the offsets below count from the saved registers
    words: str
    siginfo_at: int
    alternate_stack_at: int
    mask_at: int


_FORMATS = {
    "x86_64": _Format(
        rb"\x33\0\0\0\0\0[\x2b\0]\0",  # the segment registers
        144,
        "r8 r9 r10 r11 r12 r13 r14 r15 di si bp bx dx ax cx sp pc flags segments error trap mask fault fpu",
        siginfo_at=264, alternate_stack_at=-24, mask_at=168,
    ),
    "i386": _Format(
        rb"[\x23\x73]\0\0\0(?=.{8}[\x2b\x7b]\0)",  # cs and ss
        60,
        "gs fs es ds di si bp sp bx dx cx ax trap error pc cs flags sp_again ss fpu mask fault",
        siginfo_at=-148, alternate_stack_at=-12, mask_at=80,
    ),
    "aarch64": _Format(
        rb"\x01\x80\x50\x46\x10\x02\0\0",  # the header of the vector registers
        288,
        " ".join(("fault", *AARCH64_REGISTERS)),
        siginfo_at=-304, alternate_stack_at=-160, mask_at=-136,
    ),
}  # fmt: skip


class Frame(NamedTuple):
    thread: Thread  # as it was at the fault
    live: bool  # False: its handler may have returned long ago
    signal_is_known: bool  # False: the signal is deduced from the thread's last fault, which may be an older one


def _is_sound(at: int, saved: dict[str, int]) -> bool:
    if "fpu" in saved and not 0 < saved["fpu"] - at < _LARGEST_FRAME:
        return False
    return saved.get("sp_again", saved["sp"]) == saved["sp"]


def _written_signal(core: CoreState, at: int, saved: dict[str, int]) -> Signal | None:
    """The kernel fills the siginfo in only for SA_SIGINFO, so it counts only if the registers bear it out."""
    raw = core.read(at, SIGINFO_SIZE)
    if len(raw) < SIGINFO_SIZE:
        return None
    signal = parse_siginfo(core.file, raw)
    if signal.number in (SIGSYS, SIGILL, SIGFPE):
        return signal if signal.address == saved["pc"] else None
    if signal.number in _FAULTS and (signal.code == SI_KERNEL or signal.address == saved["fault"]):
        return signal
    return None


def _deduced_signal(core: CoreState, saved: dict[str, int], last: Signal) -> Signal | None:
    number = last.number if last.number in _FAULTS else SIGSEGV
    if saved.get("trap") == _GENERAL_PROTECTION:
        return Signal(number, SI_KERNEL)
    if saved.get("trap", _PAGE_FAULT if saved["fault"] else None) == _PAGE_FAULT:
        return Signal(number, SEGV_ACCERR if core.is_mapped(saved["fault"]) else SEGV_MAPERR, saved["fault"])
    return None


def _newly_blocked(core: CoreState, thread: Thread, at: int, form: _Format) -> int:
    """Entering a handler blocks its signal, as a rule, and leaving it unblocks that."""
    return thread.blocked & ~(core.word(at + form.mask_at) or 0)


def _is_live(core: CoreState, thread: Thread, at: int, form: _Format, signal: Signal) -> bool:
    """Whether the thread is still in that frame's handler."""
    if thread.signal.number == signal.number:  # it passed the signal on
        return True
    bottom = core.word(at + form.alternate_stack_at) or 0
    size = core.word(at + form.alternate_stack_at + 2 * core.file.word) or 0
    if bottom <= thread.registers["sp"] < at < bottom + size:  # any later entry to that stack would overwrite it
        return bottom + size - at < _LARGEST_FRAME
    return bool(_newly_blocked(core, thread, at, form))


def fault_frames(core: CoreState, thread: Thread) -> Iterator[Frame]:
    """Those of faults and refused syscalls, innermost first."""
    form, top = _FORMATS[core.file.abi or ""], thread.registers["sp"]
    names = form.words.split()
    layout, stack = core.file.layout("W" * len(names)), core.read(top, _SEARCHED)
    for mark in re.finditer(form.mark, stack, re.DOTALL):
        start = mark.start() - form.mark_at
        if not 0 <= start <= len(stack) - layout.size or (top + start) % core.file.word:
            continue
        at, saved = top + start, dict(zip(names, layout.unpack_from(stack, start), strict=True))
        if not _is_sound(at, saved):
            continue
        written = _written_signal(core, at + form.siginfo_at, saved)
        if signal := written or _deduced_signal(core, saved, thread.signal):
            then = thread._replace(registers=saved, signal=signal)
            is_known = written is not None or _newly_blocked(core, thread, at, form) == 1 << signal.number - 1
            yield Frame(then, _is_live(core, thread, at, form, signal), is_known)


def fault_returned_to(core: CoreState, thread: Thread) -> Thread | None:
    """The fault whose handler has just returned. Its frame is still below the stack pointer, with these registers."""
    now = thread.registers
    if not (stack := core.mapping_at(now["sp"])):
        return None
    below = thread._replace(registers={**now, "sp": max(stack.address, now["sp"] - 2 * _LARGEST_FRAME)})
    faults = (frame.thread for frame in fault_frames(core, below))
    return next((each for each in faults if all(each.registers[name] == now[name] for name in ("pc", "sp"))), None)
