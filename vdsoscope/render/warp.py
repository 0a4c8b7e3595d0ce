"""A warp's clock, as `warp --control` prints it."""

from vdsoscope.commands.warp.results import WarpClock
from vdsoscope.render.screen import Screen

_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}


def _offset(seconds: int) -> str:
    """As a duration that --offset would take."""
    parts, left = [], abs(seconds)
    for unit, size in _UNITS.items():
        count, left = divmod(left, size)
        parts += [f"{count}{unit}"] * (count > 0)
    return ("-" if seconds < 0 else "+") + ("".join(parts) or "0s")


def show_clock(screen: Screen, clock: WarpClock) -> None:
    date = clock.now.partition(".")[0].replace("T", " ")
    facts = [f"{date} UTC", f"offset {_offset(round(clock.offset_ns / 1e9))}", f"rate {clock.rate:g}"]
    screen.line(", ".join(facts + ["frozen"] * clock.frozen))
    for note in clock.notes:
        screen.line("Note: ", note)
