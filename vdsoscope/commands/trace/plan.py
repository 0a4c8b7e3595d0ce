"""Work out how to hook one vDSO image."""

import ctypes
import zlib
from typing import NamedTuple

from vdsoscope._native import protocol
from vdsoscope.arch.base import Insn, syscall_numbers
from vdsoscope.calls import FUNCTIONS, short_name, why_left_alone
from vdsoscope.commands.trace.link import byte_array
from vdsoscope.commands.trace.thunks import THUNKS, Thunks
from vdsoscope.commands.trace.windows import Window, Windows
from vdsoscope.host.helpers import LIVE_ABIS, helper
from vdsoscope.image.elf import Damaged, Elf
from vdsoscope.image.layout import Layout
from vdsoscope.image.vdso import Placement, Vdso

_NO_SYSCALL = 2**32 - 1


class Plan(NamedTuple):
    packed: bytes  # empty if the image cannot be hooked
    refusal: str | None = None
    hooked: tuple[str, ...] = ()
    left_alone: tuple[tuple[str, str], ...] = ()  # name and reason
    blind: tuple[str, ...] = ()  # hooked, but not all of their fallbacks are


def hook_code(abi: str) -> tuple[bytes, int]:
    """The code, and the offset of its gate."""
    with open(helper(f"hook-{abi}"), "rb") as file:
        hook = Elf(file.read())
    text = hook.section(".text")
    assert text
    return hook.read(text.offset, text.size, "the hook"), hook.entry - text.address


def _fallback_sites(layout: Layout, pc: int) -> list[Insn]:
    """On i386 libc's syscalls also pass through __kernel_vsyscall, so there the calls to it are the sites."""
    reach, shared = layout.reach(pc), layout.vdso.by_short_name.get("vsyscall")
    inside = layout.reach(shared.address).instructions if shared else {}
    calls = [at for at, callees in reach.callees.items() if shared and shared.address in callees]
    return [reach.instructions[at] for at in sorted({*reach.syscalls, *calls}) if at not in inside]


def _assemble(thunks: Thunks, window: Window, real: dict[str, int], moves: list[protocol.Move]) -> int:
    thunks.align()
    start = len(thunks.code)
    if window.function:
        real[window.function] = thunks.entry(list(FUNCTIONS).index(window.function), window.kept)
    for insn in window.instructions:
        if 0 < insn.pc - window.start < thunks.jump_size:
            moves.append(protocol.Move(vdso_offset=insn.pc - thunks.source.start, code_offset=len(thunks.code)))
        if insn in window.sites:
            thunks.fallback(insn, moved=True)
        thunks.move(insn)
    for site in window.sites:
        if site.pc == window.end:
            thunks.fallback(site, moved=False)
    thunks.jump_to_vdso(window.end)
    return start


def _emit_patch(vdso: Vdso, thunks: Thunks, window: Window, target: int) -> None:
    """The jump is assembled in its place in the struct, so that the tracer relocates it there."""
    before = byte_array(vdso.code(window.start, thunks.jump_size), protocol.PATCH_ROOM)
    patch = bytes(protocol.Patch(offset=window.start - vdso.base, size=thunks.jump_size, before=before))
    jump_at = vars(protocol.Patch)["after"].offset
    thunks.emit(patch[:jump_at])
    thunks.jump_from_vdso(window.start, target)
    thunks.emit(patch[jump_at + thunks.jump_size :])


def _pack(vdso: Vdso, thunks: Thunks, windows: list[Window], blind: list[str], syscall_at: int) -> bytes:
    real: dict[str, int] = {}
    moves: list[protocol.Move] = []
    targets = [_assemble(thunks, window, real, moves) for window in windows]
    thunks.align()
    patches = len(thunks.code)
    for window, target in zip(windows, targets, strict=True):
        _emit_patch(vdso, thunks, window, target)
    numbers = syscall_numbers(vdso.arch.syscalls)
    layout = protocol.HookLayout(
        magic=protocol.MAGIC,
        identity=zlib.crc32(thunks.code) << 32 | zlib.adler32(thunks.code),
        blind=sum(1 << n for n, name in enumerate(FUNCTIONS) if name in blind),
        patches=patches,
        patch_count=len(windows),
        real=tuple(real.get(name, 0) for name in FUNCTIONS),
        fallback_syscalls=tuple(numbers.get(function.syscall, _NO_SYSCALL) for function in FUNCTIONS.values()),
    )
    thunks.code[: ctypes.sizeof(protocol.Config)] = bytes(protocol.Config(layout=layout))
    header = protocol.PlanHeader(
        code_size=len(thunks.code),
        relocation_count=len(thunks.relocations),
        move_count=len(moves),
        syscall_offset=syscall_at,
    )
    return b"".join([bytes(header), thunks.code, *map(bytes, thunks.relocations), *map(bytes, moves)])


def make_plan(image: bytes) -> Plan:
    try:
        vdso = Vdso(image, "the traced process", Placement(0))
    except Damaged as error:
        return Plan(b"", f"its vDSO cannot be read: {error}")
    if vdso.abi not in LIVE_ABIS:
        return Plan(b"", f"vdsoscope cannot hook {vdso.abi} programs")
    layout = Layout(vdso)
    thunks = THUNKS[vdso.abi](layout.code, *hook_code(vdso.abi))
    windows = Windows(layout, thunks)
    hooked, left_alone, blind = [], [], []
    for name, export in sorted(vdso.by_short_name.items()):
        if reason := windows.add_entry(name, export.address) if name in FUNCTIONS else why_left_alone(name):
            left_alone.append((name, reason))
        else:
            hooked.append(name)
    left_alone += [
        (short_name(e.name), "its symbol has been pointed outside the vDSO")
        for e in vdso.exports
        if not vdso.holds(e.address)
    ]
    for name in hooked:
        pc = vdso.by_short_name[name].address
        complete = layout.reach(pc).complete
        diverted = [windows.add_site(site, complete) for site in _fallback_sites(layout, pc)]
        if not all([complete, *diverted]):
            blind.append(name)
    # The tracer borrows a syscall instruction for its set-up. No patch may lie on it.
    loaded = bytearray(vdso.data[: vdso.loaded])
    for window in windows.chosen:
        loaded[window.start - vdso.base : window.start - vdso.base + thunks.jump_size] = bytes(thunks.jump_size)
    places = range(0, len(loaded), vdso.arch.alignment)
    syscall_at = next((at for at in places if loaded.startswith(thunks.syscall, at)), None)
    if syscall_at is None or not hooked:
        return Plan(b"", "its vDSO has no function or syscall instruction that vdsoscope can use")
    return Plan(
        _pack(vdso, thunks, windows.chosen, blind, syscall_at), None, tuple(hooked), tuple(left_alone), tuple(blind)
    )
