"""Why a thread faulted in the vDSO or the vsyscall page. Each cause needs the signal and the code to agree."""

from dataclasses import replace

from vdsoscope.arch import descriptor
from vdsoscope.arch.base import Insn, syscall_names
from vdsoscope.arch.state import STACK
from vdsoscope.calls import FUNCTIONS, VSYSCALL_PAGE, VSYSCALLS
from vdsoscope.commands.where.accesses import Access, accesses_of
from vdsoscope.commands.where.origins import ARGUMENT_CELLS, POINTERS, Origins, marked_argument
from vdsoscope.commands.where.results import Crash
from vdsoscope.commands.where.vsyscalls import REBUILD, VSYSCALL_RANGE, VSYSCALL_SPACING
from vdsoscope.image.core_state import SI_KERNEL, SIGBUS, SIGSEGV, SIGSYS, SYS_SECCOMP, CoreState, Signal, Thread
from vdsoscope.image.vdso import MAX_IMAGE, Vdso
from vdsoscope.values import Address

_KERNEL_VSYSCALL = "vsyscall"  # a 32-bit program makes every syscall through this export


def is_seccomp(signal: Signal) -> bool:
    return (signal.number, signal.code) == (SIGSYS, SYS_SECCOMP)


def _call(crash: Crash) -> str:
    return " or ".join(crash.calls) or "the vDSO"


def _seccomp(crash: Crash, signal: Signal, abi: str) -> Crash:
    name = syscall_names(descriptor(abi).syscalls).get(signal.syscall or 0, str(signal.syscall))
    if crash.calls == (_KERNEL_VSYSCALL,):
        cause = f"A seccomp filter forbids the syscall {name}. The program called it through __kernel_vsyscall."
        return replace(crash, kind="seccomp", syscall=name, cause=cause, remedy=f"Allow {name} in the filter.")
    how = "fell back to" if set(crash.calls) & FUNCTIONS.keys() else "made"
    return replace(
        crash,
        kind="seccomp",
        syscall=name,
        cause=f"{_call(crash)} {how} the syscall {name}, which a seccomp filter forbids.",
        remedy=f"Allow {name} in the filter. 'vdsoscope audit --seccomp' lists the fallbacks that a profile denies, "
        "and 'vdsoscope verify' shows which calls need them.",
    )


def _bad_pointer(crash: Crash, core: CoreState, argument: int, address: int) -> Crash:
    kinds = {FUNCTIONS[call].arguments[argument - 1] for call in crash.calls}
    what = " or ".join(sorted({POINTERS[kind] for kind in kinds}))
    if not core.is_mapped(address):
        state = "where nothing is mapped"
    elif crash.signal == SIGBUS:
        state = "which is mapped but has no backing page (it may be past the end of a file)"
    else:
        state = "which is not writable"
    length = ", and the length that goes with it" if "buffer" in kinds else ""
    return replace(
        crash,
        kind="bad-pointer",
        argument=argument,
        fault_address=Address(address),
        cause=f"The caller passed a bad pointer as argument {argument} of {_call(crash)} ({what}). "
        f"The fault was at {address:#x}, {state}.",
        remedy=f"Fix that pointer in the caller{length}. The vDSO runs in the process, so it faults where a syscall "
        "would return EFAULT.",
    )


def _bad_stack(crash: Crash, thread: Thread) -> Crash:
    return replace(
        crash,
        kind="bad-stack",
        cause=f"{_call(crash)} could not use the stack. Either the stack has overflowed, or the stack pointer "
        f"({thread.registers['sp']:#x}) is wrong.",
        remedy="Look for runaway recursion, or give the thread or coroutine a larger stack. The vDSO runs on its "
        "caller's stack.",
    )


def _missing_data_page(crash: Crash) -> Crash:
    if crash.signal == SIGBUS:
        state = "the kernel provides no page at that address"
    else:
        state = "the process has unmapped or protected it, or moved the vDSO away from it"
    return replace(
        crash,
        kind="missing-data-page",
        cause=f"{_call(crash)} could not read the kernel's data page, [vvar]: {state}.",
        remedy="Keep [vvar] and [vvar_vclock] mapped just before [vdso]. Suspect whatever rearranges the address "
        "space: checkpoint and restore, a sandbox, a loader, or a stray munmap.",
    )


def _forbidden_counter(crash: Crash, insn: Insn) -> Crash:
    return replace(
        crash,
        kind="forbidden-counter",
        cause=f"{_call(crash)} read the CPU's counter ({insn.text}), which is forbidden to this thread.",
        remedy="Remove the prctl(PR_SET_TSC, PR_TSC_SIGSEGV) call or the strict seccomp mode from this process or "
        "its parent. Otherwise, use a coarse clock or make the syscall directly.",
    )


def _failed_access(core: CoreState, thread: Thread, accesses: list[Access]) -> Access | None:
    fault = thread.signal.address
    if fault is not None:
        return next((each for each in accesses if each.covers(fault)), None)
    # There is no address if it was not canonical, or if the kernel found no stack for a handler.
    return next((each for each in accesses if not core.is_mapped(each.address) or _is_guard(core, each)), None)


def _is_guard(core: CoreState, access: Access) -> bool:
    return access.registers == ("sp",) and core.is_unwritable(access.address)


def _is_on_stack(access: Access, origins: Origins) -> bool:
    values = [route.state.get(name) for route in origins.routes for name in access.registers[:1]]
    return access.registers == ("sp",) or (bool(values) and all(value and value.kind == STACK for value in values))


def _sources(vdso: Vdso, insn: Insn, origins: Origins) -> set[int | None]:
    """For each route, the argument that the instruction's pointer comes from; 0 for the pc, and None if unknown."""
    found: set[int | None] = set()
    for route in origins.routes:
        state = route.state.copy()
        vdso.arch.step(insn, state)
        found.update(map(marked_argument, state.touched[1].choices) if state.touched else (None,))
    return found


def cause_in_vdso(crash: Crash, core: CoreState, thread: Thread, vdso: Vdso, insn: Insn, origins: Origins) -> Crash:
    signal = thread.signal
    if is_seccomp(signal) and insn.entry:
        return _seccomp(crash, signal, vdso.abi)
    if signal.number not in (SIGSEGV, SIGBUS) or signal.code is None:
        return crash
    if insn.counter and insn.mnemonic in ("rdtsc", "rdtscp", "mrs") and signal[:2] == (SIGSEGV, SI_KERNEL):
        return _forbidden_counter(crash, insn)
    accesses = accesses_of(vdso.abi, insn, thread.registers)
    if not (access := _failed_access(core, thread, accesses)):
        return crash
    if _is_on_stack(access, origins):
        return _bad_stack(crash, thread)
    sources = _sources(vdso, insn, origins)
    start = thread.registers["pc"] - vdso.offset_of(insn.address)
    if sources == {0} and 0 < start - access.address < MAX_IMAGE:
        return _missing_data_page(crash)
    if len(sources) == 1 and len(accesses) == 1 and (argument := sources.pop()):
        return _bad_pointer(crash, core, argument, access.address if signal.address is None else signal.address)
    return crash


def cause_at_vsyscall(crash: Crash, core: CoreState, thread: Thread) -> Crash:
    """For a thread that ran in the vsyscall page, or faulted on it."""
    signal, pc = thread.signal, thread.registers["pc"]
    if pc not in VSYSCALL_RANGE:
        cause = "The program read or wrote the legacy vsyscall page. Only vsyscall=emulate lets it be read."
        return replace(crash, kind="vsyscall", cause=cause, remedy=f"{REBUILD} vsyscall=emulate.")
    slot, within = divmod(pc - VSYSCALL_PAGE, VSYSCALL_SPACING)
    if within or slot >= len(VSYSCALLS):
        cause = "The program jumped into the legacy vsyscall page, where no function starts."
        return replace(crash, kind="vsyscall", cause=cause, remedy="Look for a corrupted function pointer.")
    call, caller = VSYSCALLS[slot], core.word(thread.registers["sp"])
    crash = replace(crash, calls=(call,), caller=None if caller is None else core.file_at(caller) or hex(caller))
    if is_seccomp(signal):
        return _seccomp(crash, signal, "x86_64")
    if signal.number != SIGSEGV:
        return crash
    if signal.address == pc:
        cause = f"The program called {call} in the legacy vsyscall page, which this kernel does not provide."
        return replace(crash, kind="vsyscall", cause=cause, remedy=f"{REBUILD} vsyscall=xonly.")
    for n, (kind, register) in enumerate(zip(FUNCTIONS[call].arguments, ARGUMENT_CELLS["x86_64"], strict=False), 1):
        pointer = thread.registers[str(register)]
        if kind in POINTERS and pointer and core.is_unwritable(pointer):
            return _bad_pointer(crash, core, n, pointer)
    return crash
