"""How a call works, in a few sentences. Each is said only if the code for it was recognised."""

from vdsoscope.listing.meaning.topics import Topic

_FINE = {Topic.BEGIN, Topic.COUNTER, Topic.SCALE}


def _of_fine_clock(topics: set[Topic], counter: str) -> list[str]:
    said = [
        "At every timer tick, milliseconds apart, the kernel writes the time and the CPU's counter to a page "
        "that each process can read: [vvar].",
        f"This code reads that counter itself ({counter}), scales the cycles since the tick to nanoseconds, and adds "
        "them to that time. None of that needs the kernel, so there is no syscall.",
    ]
    if Topic.RETRY in topics:
        said.append("A count in the page (a seqlock) tells if the kernel wrote meanwhile, and then it starts again.")
    if Topic.COARSE in topics:
        said.append("The coarse clocks only copy the time of the last tick.")
    if Topic.FALLBACK in topics:
        others = "for other clocks, such as CPU time, and " * (Topic.CHOOSE in topics)
        said.append(f"It makes the real syscall {others}when user space cannot read the clocksource.")
    return said


def _of_random(topics: set[Topic]) -> list[str]:
    said = ["The caller lends a state with a key, from which this code makes random bytes itself, with ChaCha20."]
    if {Topic.GENERATION, Topic.RESEED} <= topics:
        said.append(
            "The kernel publishes no key, but a generation number, in [vvar]. When that differs from the state's, as "
            "in a new state or after the kernel has reseeded, one real syscall fetches a new key."
        )
    if Topic.FALLBACK in topics:
        said.append("It falls back to the syscall if the generator is not ready, or the state is in use or unfit.")
    return said


def explanation(function: str, topics: set[Topic], counters: tuple[str, ...]) -> tuple[str, ...]:
    if topics >= _FINE:
        return tuple(_of_fine_clock(topics, " or ".join(counters)))
    if Topic.CHACHA in topics:
        return tuple(_of_random(topics))
    if Topic.CPU in topics:
        return ("The kernel has left each CPU's number and node where one instruction reads them, with no syscall.",)
    if Topic.DATA in topics and function.startswith("time"):
        return ("It copies the seconds that the kernel wrote at its last tick to [vvar], which each process can read.",)
    if {Topic.CHOOSE, Topic.DATA} <= topics and "getres" in function:
        said = "A fine clock's resolution lies in [vvar], which each process can read. A coarse one's is a constant."
        return (said, *["Clocks that it does not know take the real syscall."] * (Topic.FALLBACK in topics))
    if Topic.FALLBACK in topics and topics <= {Topic.FALLBACK, Topic.RETURN, Topic.CHECK, Topic.CHOOSE}:
        return ("In this image it only makes the real syscall.",)
    return ()
