"""What a stretch of code can be for, and the headings that say it."""

import enum
from dataclasses import dataclass, field

from vdsoscope.listing.meaning.dataflow import Load, Step
from vdsoscope.listing.results import NO_COUNTER_HEADING

OFFSET_ROLE = "the namespace's offset"


class Topic(enum.Enum):
    CHOOSE = "Branch on the clock id"
    CHECK = "Check the arguments"
    BEGIN = "Seqlock: read seq, which is odd while the kernel updates the page"
    WAIT = "Seqlock: seq is odd, so wait for the kernel to finish"
    WAIT_OR_NAMESPACE = "Seqlock: seq is odd, so either wait or handle a time namespace"
    MODE = "Check that user space may read this clocksource"
    COUNTER = "Read the CPU's counter"
    NO_COUNTER = NO_COUNTER_HEADING
    DATA = "Read the kernel's data"
    NAMESPACE = "See whether the process is in a time namespace"
    SCALE = "Scale the cycles since the last tick to nanoseconds"
    RETRY = "Seqlock: read seq again, and start over if it has changed"
    OFFSET = "Add the namespace's offset"
    CARRY = "Move any whole seconds from the nanoseconds to the seconds"
    MICROSECONDS = "Turn nanoseconds into microseconds"
    STORE = "Store the result for the caller"
    RETURN = "Return"
    COARSE = "Coarse clocks: copy the last tick's time, under the seqlock"
    PVCLOCK = "Paravirtual clock (KVM, Xen): the counter, scaled by the hypervisor's page"
    HVCLOCK = "Paravirtual clock (Hyper-V): the counter, scaled by the hypervisor's page"
    FALLBACK = "Fallback: make the real syscall"
    KERNEL_VSYSCALL = "Enter the kernel: a 32-bit program makes every syscall through here"
    CPU = "Ask the CPU for its number"
    # getrandom
    QUERY = "Answer libc's query for the size and kind of a state"
    READY = "Check that the kernel's generator is ready"
    CLAIM = "Mark the state as in use, in case a signal's handler calls too"
    GENERATION = "Check that the state's key is of the kernel's current generation"
    RESEED = "Reseed: get a new key by the real syscall"
    COPY = "Hand out bytes from the state's batch, and wipe them there"
    GENERATE = "Make more bytes with ChaCha20"
    CHACHA = "ChaCha20, in vector registers, so that no secret reaches the stack"
    RECHECK = "Start again if the generation has changed meanwhile"
    RELEASE = "Mark the state as free"


class SidePath(enum.Enum):
    """Code that an ordinary call does not run, or that is too long to read in passing."""

    PARAVIRTUAL = "paravirtual clocks"
    COARSE = "coarse clocks"
    OTHER_CLOCKS = "other clock ids"
    OVERFLOW = "overflow or a backward counter"
    WAIT = "waiting for the kernel"
    RETRY = "starting over"
    CARRY = "nsec exceeds a second"
    TIME_ZONE = "the time zone"
    CHACHA = "the ChaCha20 cipher"
    OTHER = "other rare cases"
    # Shared code counts under the first of its side paths. These two come last, because they repeat the whole read
    # and call the same helpers as the usual one.
    AUXILIARY = "auxiliary clocks"
    NAMESPACE = "time namespaces"


@dataclass
class Findings:
    """What one analysis has recognised for certain. The instructions between are placed afterwards."""

    topics: dict[Step, Topic] = field(default_factory=dict)
    notes: dict[Step, str] = field(default_factory=dict)
    roles: dict[Load, str] = field(default_factory=dict)  # in words, for where no field's name is certain
    in_namespace: set[Step] = field(default_factory=set)
    by_page: set[Step] = field(default_factory=set)  # their index only picks the page, for a time namespace
    sequence_offsets: set[int] = field(default_factory=set)
    scalings: list[Step] = field(default_factory=list)  # they multiply the counter's cycles
    side_paths: dict[Step, SidePath] = field(default_factory=dict)


def heading(topic: Topic, in_namespace: bool) -> str:
    if not in_namespace or topic in (Topic.PVCLOCK, Topic.HVCLOCK):
        return topic.value
    return f"Time namespace, {topic.value[0].lower()}{topic.value[1:]}"
