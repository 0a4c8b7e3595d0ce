"""What `where` answers."""

from dataclasses import dataclass, field

from vdsoscope.listing.results import Instruction
from vdsoscope.values import Address

CODE, HEADERS, DATA, VVAR, VSYSCALL = "code", "headers", "data", "vvar", "vsyscall"


@dataclass(frozen=True)
class Place:
    """What is at a link address. `region` is "code", "headers", "data", "vvar" or "vsyscall".

    Only code, and an entry of the vsyscall page, has a function.
    """

    address: Address
    region: str
    function: str | None = None
    offset: int | None = None  # from the function's start
    inferred: bool = False  # the function's name is ours, and not the kernel's
    exports: tuple[str, ...] = ()  # the short names of those that reach it
    block: str | None = None
    text: str | None = None
    note: str | None = None
    file: str | None = None
    line: int | None = None
    remark: str | None = None  # what is odd about the address, or how it was deduced
    around: tuple[Instruction, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Crash:
    """The signal that ended a core's process. `cause` is a sentence, or None if it is not certain or not the vDSO's.

    `kind` is "bad-pointer", "bad-stack", "forbidden-counter", "seccomp", "missing-data-page", "vsyscall",
    "sent" (it was no fault), "elsewhere" or "unknown".
    """

    signal: int
    signal_name: str
    fault_address: Address | None
    thread: int
    pc: Address
    location: str | None  # of the pc: a file or "[vdso]", and the offset in it
    in_vdso: bool
    kind: str
    cause: str | None = None
    remedy: str | None = None
    calls: tuple[str, ...] = ()  # the export that was running; several if the core cannot tell them apart
    argument: int | None = None  # the bad pointer, counted from 1
    syscall: str | None = None  # that seccomp refused
    caller: str | None = None  # where the export would have returned to
    reraised_as: str | None = None  # a handler caught the signal, and the process ended with this one
    remark: str | None = None


@dataclass(frozen=True)
class Whereabouts:
    """A place for each address in the order given, or else for a core's crash; and the lines that gave none."""

    abi: str
    origin: str
    places: tuple[Place, ...]
    crash: Crash | None
    passed_over: int = 0  # lines with no address in the vDSO
    unplaced: int = 0  # more lines, with an absolute address that nothing gives a base for
    debug_file: str | None = None
    mismatched: int = 0  # of those passed over, the lines that are about another vDSO
    mismatch: str | None = None  # how that is known of the first, and what to do
