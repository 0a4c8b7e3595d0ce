"""The kernel's clocksource."""

from dataclasses import dataclass

from vdsoscope.host.process import read_text

_FOLDER = "/sys/devices/system/clocksource/clocksource0"
CURRENT = f"{_FOLDER}/current_clocksource"


@dataclass(frozen=True)
class Clocksource:
    """The kernel's clocksource, and those that it could use. None where sysfs does not say."""

    current: str | None
    available: tuple[str, ...] | None


def clocksource() -> Clocksource:
    available = read_text(f"{_FOLDER}/available_clocksource")
    return Clocksource(read_text(CURRENT), tuple(available.split()) if available else None)
