"""What a listing is made of."""

from dataclasses import dataclass, field

from vdsoscope.values import Address

KERNEL_ENTRY, COUNTER_READ, VVAR_ACCESS = "kernel-entry", "counter-read", "vvar-access"
NO_COUNTER_HEADING = "No counter can be read: return -1, which makes the caller fall back"


@dataclass(frozen=True)
class Instruction:
    """One instruction. `kind` is "kernel-entry", "counter-read", "vvar-access" or None; `note` explains it."""

    address: Address
    bytes: bytes
    text: str
    kind: str | None
    note: str | None
    label: str | None  # if something branches here
    target: Address | None  # of a branch or call
    reached: bool  # from the export asked for, or from any
    padding: bool = field(repr=False)
    successors: tuple[int, ...] = field(repr=False)
    block: str | None = None  # what the instructions around it are for, if that was recognised
    file: str | None = None  # the file and the line are known only from a debug file
    line: int | None = None
    exports: tuple[str, ...] = field(default=(), repr=False)  # the short names of those asked for that reach it
    brief: str | None = field(default=None, repr=False)  # the note, without an offset that has a name
    purpose: str | None = field(default=None, repr=False)  # the part of the note that says what it is for
    side_path: str | None = field(default=None, repr=False)  # which rare case it serves, if it serves only that
    housekeeping: str | None = field(default=None, repr=False)  # "push", "pop", "clear" or "frame"


@dataclass(frozen=True)
class DisassembledFunction:
    """An export, or internal code that one reaches, with its instructions in order of address."""

    name: str
    address: Address
    instructions: tuple[Instruction, ...]
    inferred: bool = False  # the name is ours, and not the kernel's


@dataclass(frozen=True)
class BootAlternative:
    """What the kernel may put in the place of `size` bytes at boot."""

    address: Address
    size: int
    feature: int  # the kernel's own number for the CPU feature that decides it
    instructions: tuple[Instruction, ...]  # none: no-ops


@dataclass(frozen=True)
class PathStep:
    """One instruction that a real call has run, with the value that it read or made."""

    address: Address
    text: str
    note: str | None
    value: int | None
    kind: str | None = None  # as an Instruction's
    block: str | None = None
    decides: bool = False  # the last branch on the way to a syscall
    file: str | None = None  # the file and the line are known only from a debug file
    line: int | None = None
    compares: bool = field(default=False, repr=False)  # it has no result, so `value` is its first operand


@dataclass(frozen=True)
class PathArithmetic:
    """The terms that a stepped call has read, which add up to exactly the time that it gave."""

    base_seconds: int
    base_fraction: int  # nanoseconds; shifted left by `shift` for a fine clock
    namespace_offset_ns: int
    computed_ns: int
    cycles: int | None = None  # the rest are None for a coarse clock
    cycle_last: int | None = None
    delta: int | None = None
    mult: int | None = None
    shift: int | None = None
    paravirtual: str | None = None  # the hypervisor's clock that made `cycles` of the CPU's counter


@dataclass(frozen=True)
class SteppedCall:
    """The real call whose instructions are a Disassembly's `path`."""

    function: str
    clock: str | None
    clock_assumed: bool  # none was asked for
    returned: int
    outputs: dict[str, int]  # what it wrote through its pointers, by name; never random bytes
    syscalls: tuple[str, ...]  # one for each kernel entry
    reason: str  # why it entered the kernel, or did not have to
    arithmetic: PathArithmetic | None
    discarded: int  # earlier calls, left out since the kernel changed their data under them
    on_copy: bool  # no call fitted between two ticks, so this one ran on a copy of the code and the data


@dataclass(frozen=True)
class Disassembly:
    """Annotated code, with the counters and the kernel data that it reads and the syscalls that it can end in."""

    abi: str
    functions: tuple[DisassembledFunction, ...]
    alternatives: tuple[BootAlternative, ...]
    counters: tuple[str, ...]
    data_pages: tuple[str, ...]
    fallbacks: tuple[str, ...] | None
    limits: str | None  # what could not be shown for this ABI
    explanation: tuple[str, ...] = ()  # how the function that was asked for works, a step each
    debug_file: str | None = None
    asked_for: Address | None = None  # if an address or an internal name chose the function
    remark: str | None = None  # why there are no headings, names of fields or source lines
    path: tuple[PathStep, ...] | None = None  # only if the call was run
    call: SteppedCall | None = None  # likewise
    common_path: tuple[Address, ...] = field(default=(), repr=False)  # what an ordinary clock read runs, in order
