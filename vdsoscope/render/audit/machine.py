"""The screen of `audit` without a target."""

from collections.abc import Iterable

from vdsoscope.calls import FUNCTIONS, is_left_alone
from vdsoscope.commands.audit.machine import Channel, MachineAudit
from vdsoscope.render.next_steps import DOCTOR, show_next
from vdsoscope.render.screen import Cell, Screen
from vdsoscope.render.words import clock_list, how_syscalls_were_caught


def _rows(channels: Iterable[Channel]) -> list[tuple[Cell, Cell]]:
    groups: dict[str, list[Channel]] = {}
    for channel in channels:
        groups.setdefault(channel.name if channel.clock else channel.kind, []).append(channel)
    rows: list[tuple[Cell, Cell]] = []
    for title, members in groups.items():
        first = members[0]
        text = clock_list(c.clock for c in members) or " ".join(c.name for c in members if c.name != title)
        if first.kind != "vdso" and first.reason:
            text = f"{text} ({first.reason})" if text else first.reason
        label = f"vDSO {title}" if first.clock else title.replace("vdso", "vDSO")
        rows.append(((label.ljust(18), "cyan"), text))
    return rows


def _show_not_called(screen: Screen, channels: list[Channel]) -> None:
    names = dict.fromkeys(c.name + " (some clocks)" * (c.name in FUNCTIONS and bool(c.clock)) for c in channels)
    if names:
        screen.line(("Not called: ", "dim"), (" ".join(names), "dim"))


def show_machine(screen: Screen, result: MachineAudit) -> None:
    def shown(channels: tuple[Channel, ...]) -> list[Channel]:
        routine = [
            c for c in channels if c.kind == "vdso" and (c.clock in result.unused_clocks or is_left_alone(c.name))
        ]
        return [c for c in channels if not (screen.is_short and c in routine)]

    screen.heading(f"What strace misses on this machine (clocksource {result.clocksource or 'unknown'})", gap=False)
    screen.table(_rows(shown(result.hidden)), indent=2)
    screen.heading("What strace sees, because the vDSO falls back to a syscall")
    screen.table(_rows(shown(result.visible)), indent=2)
    slow = next((c for c in result.visible if (c.name, c.clock) == ("clock_gettime", "CLOCK_MONOTONIC")), None)
    if slow:
        screen.line("  ", (f"Clock reads are slow here: {slow.reason}.", "yellow"))
    if result.unavailable:
        screen.heading("These were tried, and do not work here")
        screen.table(_rows(result.unavailable), indent=2)
    screen.line()
    _show_not_called(screen, shown(result.not_checked))
    exception = ", but it does see vsyscalls" * any(c.kind == "vsyscall" for c in result.hidden)
    more = "-v also shows invalid clock ids." if screen.is_short else how_syscalls_were_caught(result.witness)
    screen.line(f"seccomp misses the same calls as strace{exception}.")
    screen.line((more, "dim"))
    show_next(screen, [DOCTOR] if slow else [])
