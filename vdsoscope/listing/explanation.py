"""How a call works, in a few sentences: the answer, then its steps. Each is said only if its code was recognised."""

from vdsoscope.listing.meaning.topics import Topic

_FINE = {Topic.BEGIN, Topic.COUNTER, Topic.SCALE}


def _of_fine_clock(topics: set[Topic], counter: str) -> list[str]:
    said = [
        "The call normally computes the time in user space, without a syscall.",
        "At each timer tick, the kernel writes the time and the value of the CPU's counter to [vvar], a page that "
        "every process can read.",
        f"The call reads the counter again ({counter}), converts the cycles since the tick to nanoseconds, and adds "
        "them to the tick's time.",
        "One cycle lasts mult / 2^shift nanoseconds. The tick's nsec is stored shifted left, in units of 1 / 2^shift "
        "nanoseconds, so that no fraction is lost.",
    ]
    if Topic.RETRY in topics:
        said.append("If the kernel updates the page during the call, seq changes and the call starts over.")
    if Topic.COARSE in topics:
        said.append("The coarse clocks skip the counter and return the time of the last tick.")
    if Topic.FALLBACK in topics:
        others = "for other clocks, such as CPU time, and " * (Topic.CHOOSE in topics)
        said.append(f"The call falls back to the real syscall {others}when user space cannot read the clocksource.")
    return said


def _of_random(topics: set[Topic]) -> list[str]:
    said = [
        "The call generates random bytes in user space, with the ChaCha20 cipher.",
        "The caller passes in a state, which holds the cipher's key.",
    ]
    if {Topic.GENERATION, Topic.RESEED} <= topics:
        said.append(
            "The kernel publishes a generation number in [vvar]. If the state is new, or the kernel has reseeded, the "
            "state's number differs, and one real syscall fetches a new key."
        )
    if Topic.FALLBACK in topics:
        said.append(
            "The call falls back to the real syscall if the kernel's generator is not ready, or if the state is "
            "invalid or already in use."
        )
    return said


def explanation(function: str, topics: set[Topic], counters: tuple[str, ...]) -> tuple[str, ...]:
    if topics >= _FINE:
        return tuple(_of_fine_clock(topics, " or ".join(counters)))
    if Topic.CHACHA in topics:
        return tuple(_of_random(topics))
    if Topic.CPU in topics:
        return ("The kernel stores each CPU's number and node where one unprivileged instruction can read them.",)
    if Topic.DATA in topics and function.startswith("time"):
        return ("At each tick the kernel writes the time to [vvar], and the call copies the seconds from there.",)
    if {Topic.CHOOSE, Topic.DATA} <= topics and "getres" in function:
        said = "The call reads a fine clock's resolution from [vvar]. A coarse clock's resolution is a constant."
        return (said + " For any other clock, it makes the real syscall." * (Topic.FALLBACK in topics),)
    if Topic.FALLBACK in topics and topics <= {Topic.FALLBACK, Topic.RETURN, Topic.CHECK, Topic.CHOOSE}:
        return ("In this image, the call always makes the real syscall.",)
    return ()
