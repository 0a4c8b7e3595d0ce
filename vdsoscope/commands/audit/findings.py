"""What an audit finds."""

from dataclasses import dataclass

from vdsoscope.values import Address

KINDS = ("vdso", "vsyscall", "io_uring", "rseq", "instruction", "shared-data", "syscall")


@dataclass(frozen=True)
class AuditFinding:
    """One place in an object that can reach the vDSO, the kernel or a counter, and the evidence for it."""

    kind: str
    name: str | None  # None: a syscall whose number is not a constant
    object: str
    address: Address | None  # as linked
    symbol: str | None  # that encloses it
    evidence: str  # "code", "import" or "string"
    via: str | None = None  # the instruction, library function or string
    number: int | None = None  # of a Windows syscall
    in_libc: bool = False  # the site calls a function of libc's, and this is what that comes to
    own: bool = True  # in the program or its language's runtime; False in a library, where it may never be called
    aliases: tuple[str, ...] = ()  # a Windows stub's other names
