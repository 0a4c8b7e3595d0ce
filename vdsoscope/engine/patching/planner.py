"""Work out how to hook one vDSO image. plan.py caches the result, and must list all that it depends on."""

import ctypes
import zlib

from vdsoscope._native import protocol
from vdsoscope.arch.base import Insn, syscall_numbers
from vdsoscope.calls import FUNCTIONS, short_name, why_left_alone
from vdsoscope.engine.link import byte_array
from vdsoscope.engine.patching.plan import Plan
from vdsoscope.engine.patching.red_zone import red_zone_in_use
from vdsoscope.engine.patching.thunks import Thunks, Window
from vdsoscope.engine.patching.thunks_aarch64 import AArch64Thunks
from vdsoscope.engine.patching.thunks_x86 import X86Thunks
from vdsoscope.engine.patching.windows import Windows
from vdsoscope.host.helpers import LIVE_ABIS, helper
from vdsoscope.image.elf import Damaged, Elf
from vdsoscope.image.layout import Layout
from vdsoscope.image.vdso import Placement, Vdso

_THUNKS: dict[str, type[Thunks]] = {"x86_64": X86Thunks, "i386": X86Thunks, "aarch64": AArch64Thunks}
_NO_SYSCALL = 2**32 - 1
_NO_SECTIONS = bytes(4)  # e_shnum and e_shstrndx, with which an ELF header ends
_ALIGNMENT = 16


def hook_code(abi: str) -> bytes:
    with open(helper(f"hook-{abi}"), "rb") as file:
        hook = Elf(file.read())
    text = hook.section(".text")
    assert text
    return _aligned(hook.read(text.offset, text.size, "the hook"))


def _aligned(code: bytes) -> bytes:
    return code + bytes(-len(code) % _ALIGNMENT)


def _fallback_sites(layout: Layout, pc: int) -> list[Insn]:
    """The instructions at which the function at `pc` falls back to a syscall.

    On i386, libc's own syscalls also pass through __kernel_vsyscall. So there the function's calls to it are taken.
    """
    reach, shared = layout.reach(pc), layout.vdso.by_short_name.get("vsyscall")
    inside = layout.reach(shared.address).instructions if shared else {}
    calls = [at for at, callees in reach.callees.items() if shared and shared.address in callees]
    return [reach.instructions[at] for at in sorted({*reach.syscalls, *calls}) if at not in inside]


def _assemble(blank: Thunks, windows: list[Window], origin: int) -> Thunks:
    """A function's thunk relies on those of fallbacks, so their patches come first."""
    thunks = type(blank)(blank.source, blank.hook, origin)
    for window in sorted(windows, key=lambda window: window.function is not None):
        thunks.add(window)
    return thunks


def _place_thunks(vdso: Vdso, size: int) -> tuple[int, dict[int, bytes]] | None:
    """The thunks' offset in the vDSO's mapping, and any patch that the ELF header needs for it.

    They go after the end of the file if they fit. Otherwise they cover its section headers, and the ELF header is
    patched to say that there are none.
    """
    header = vdso.elf.header
    file_end = max(vdso.loaded, header.e_shoff + header.e_shnum * header.e_shentsize)
    latest = (len(vdso.data) - protocol.KEPT_FOR_INJECTION - size) // _ALIGNMENT * _ALIGNMENT
    if latest < vdso.loaded:
        return None
    return latest, {} if latest >= file_end else {header.e_ehsize - len(_NO_SECTIONS): _NO_SECTIONS}


def _pack(vdso: Vdso, thunks: Thunks, changes: dict[int, bytes], blind: list[str]) -> bytes:
    """The hook's mapping holds the hook, the thunks, the bytes that the thunks overwrite, and the patches."""
    size = len(thunks.code)
    before_at = len(thunks.hook) + size
    code = _aligned(thunks.hook + thunks.code + vdso.data[thunks.origin : thunks.origin + size])
    patches_at = len(code)
    for offset, after in changes.items():
        before = byte_array(vdso.data[offset : offset + len(after)], protocol.PATCH_ROOM)
        code += bytes(
            protocol.Patch(offset=offset, size=len(after), before=before, after=byte_array(after, protocol.PATCH_ROOM))
        )
    numbers = syscall_numbers(vdso.arch.syscalls)
    config = protocol.Config.from_buffer_copy(code)
    config.layout = protocol.HookLayout(
        magic=protocol.MAGIC,
        identity=zlib.crc32(code) << 32 | zlib.adler32(code),
        blind=sum(1 << n for n, name in enumerate(FUNCTIONS) if name in blind),
        patches=patches_at,
        patch_count=len(changes),
        thunks_size=size,
        thunks_before=before_at,
        thunks_after=len(thunks.hook),
        thunks=thunks.origin,
        real=tuple(thunks.real.get(n, 0) for n in protocol.Function),
        trampoline_returns=tuple(thunks.trampoline_returns.get(n, 0) for n in protocol.Function),
        fallback_syscalls=tuple(numbers.get(function.syscall, _NO_SYSCALL) for function in FUNCTIONS.values()),
    )
    header = protocol.PlanHeader(
        code_size=len(code),
        relocation_count=len(thunks.relocations),
        exit_count=len(thunks.exits),
    )
    lists = [*map(bytes, thunks.relocations), *map(bytes, thunks.exits)]
    return b"".join([bytes(header), bytes(config), code[ctypes.sizeof(config) :], *lists])


def make_plan(image: bytes) -> Plan:
    try:
        vdso = Vdso(image, "the traced process", Placement(0))
    except Damaged as error:
        return Plan(b"", f"its vDSO cannot be read: {error}")
    if vdso.abi not in LIVE_ABIS:
        return Plan(b"", f"vdsoscope cannot hook {vdso.abi} programs")
    layout = Layout(vdso)
    thunks = _THUNKS[vdso.abi](layout.code, hook_code(vdso.abi))
    windows = Windows(layout, thunks)
    hooked, left_alone, blind = [], [], []
    for name, export in sorted(vdso.by_short_name.items()):
        if reason := (
            windows.add_entry(list(FUNCTIONS).index(name), export.address)
            if name in FUNCTIONS
            else why_left_alone(name)
        ):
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
        reach = layout.reach(pc)
        diverted = [windows.add_site(site, red_zone_in_use(reach, site)) for site in _fallback_sites(layout, pc)]
        if not all([reach.complete, *diverted]):
            blind.append(name)
    if not hooked:
        return Plan(b"", "its vDSO has no function that vdsoscope can hook")
    place = _place_thunks(vdso, len(_assemble(thunks, windows.chosen, 0).code))
    if place is None:
        return Plan(b"", "its vDSO's mapping has no room for the hook")
    origin, header_change = place
    if any(target is not None and origin <= thunks.offset_of(target) < len(image) for target in windows.branched_to):
        return Plan(b"", "something else has patched its vDSO and taken the space that the hook needs")
    thunks = _assemble(thunks, windows.chosen, origin)
    packed = _pack(vdso, thunks, header_change | thunks.changes, blind)
    return Plan(packed, None, tuple(hooked), tuple(left_alone), tuple(blind))
