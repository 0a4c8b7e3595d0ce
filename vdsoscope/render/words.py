"""How clocks, fallbacks and instructions are written, in every text that has them."""

from collections.abc import Iterable, Sequence

from vdsoscope.render.screen import Cell

KIND_COLOURS = {"kernel-entry": "red", "counter-read": "magenta", "vvar-access": "cyan", None: ""}
_WITNESSES = {"seccomp": "a seccomp filter", "sud": "a Syscall User Dispatch handler"}


def compact_instruction(text: str) -> str:
    """Intel's "ptr" takes room and says nothing."""
    return text.replace(" ptr ", " ")


def clock_list(clocks: Iterable[str | None]) -> str:
    """Compactly: no CLOCK_ prefix, and runs of numbers as ranges."""
    runs: list[list[str]] = []
    for name in filter(None, clocks):
        if runs and name.isdigit() and runs[-1][-1] == str(int(name) - 1):
            runs[-1][1:] = [name]
        else:
            runs.append([name.removeprefix("CLOCK_")])
    return " ".join("-".join(run) for run in runs)


def fallback_text(fallbacks: Sequence[str] | None) -> Cell:
    if fallbacks is None:
        return "unknown", "red"
    names = ["any that the caller picks" if name == "*" else name for name in fallbacks]
    return (", ".join(names), "yellow") if names else ("none", "green")


def listed(words: Sequence[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def how_syscalls_were_caught(witness: str) -> str:
    return f"Each call ran under {_WITNESSES[witness]} that catches every syscall."
