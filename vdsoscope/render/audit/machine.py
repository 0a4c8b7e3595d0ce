"""The screen of `audit` without a target."""

from vdsoscope.calls import FUNCTIONS
from vdsoscope.commands.audit.machine import Channel, MachineAudit
from vdsoscope.render.next_steps import DOCTOR, Step, show_next
from vdsoscope.render.screen import Cell, Screen
from vdsoscope.render.words import clock_list


def _rows(channels: tuple[Channel, ...]) -> list[tuple[Cell, Cell]]:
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


def show_machine(screen: Screen, result: MachineAudit) -> None:
    screen.heading(f"strace and seccomp will miss (clocksource {result.clocksource or 'unknown'})", gap=False)
    screen.table(_rows(result.hidden), indent=2)
    screen.heading("They will see these, which enter the kernel")
    screen.table(_rows(result.visible), indent=2)
    slow = next((c for c in result.visible if (c.name, c.clock) == ("clock_gettime", "CLOCK_MONOTONIC")), None)
    if slow:
        screen.line("  ", (f"Clock reads are slow here: {slow.reason}.", "yellow"))
    if result.unavailable:
        screen.heading("Tried, and not available here")
        screen.table(_rows(result.unavailable), indent=2)
    screen.line()
    if result.not_checked:
        names = dict.fromkeys(
            c.name + " (some clocks)" * (c.name in FUNCTIONS and bool(c.clock)) for c in result.not_checked
        )
        screen.line(("Not called: ", "dim"), (" ".join(names), "dim"))
    screen.line((f"Witness: {result.witness}.", "dim"))
    show_next(screen, [DOCTOR if slow else Step("see the reason for each call", ("verify",))])
