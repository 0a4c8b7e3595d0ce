"""The text of `audit --seccomp`."""

import dataclasses
from collections.abc import Iterator, Sequence

from vdsoscope.calls import CLOCKS, COARSE_CLOCKS, FINE_CLOCKS
from vdsoscope.commands.audit.seccomp.results import (
    FAILS,
    ONLY_GAPS,
    RETRIED,
    SERVED,
    DeniedCall,
    SeccompAudit,
    SeccompVerdict,
)
from vdsoscope.commands.audit.seccomp.vdso_calls import is_needed
from vdsoscope.render.audit.parts import gap_lines
from vdsoscope.render.next_steps import Step, can_be_read_again, show_next
from vdsoscope.render.screen import Cell, Screen
from vdsoscope.render.words import clock_list, listed
from vdsoscope.values import count

_MOST_NAMES = 24
_FORMATS = {
    "docker": "Docker or Podman profile",
    "oci": "OCI config",
    "kubernetes": "SeccompProfile",
    "systemd": "systemd unit",
    "seccompiler": "seccompiler filter",
    "minijail": "minijail policy",
    "bpf": "BPF program",
    "process": "process",
}
_EDITABLE = ("docker", "oci", "kubernetes")
_CLOCK_GROUPS = {"fine": FINE_CLOCKS, "coarse": COARSE_CLOCKS, "CPU-time": (2, 3), "alarm": (8, 9)}
_ACTIONS = {
    "kill-process": "killed",
    "kill-thread": "thread killed",
    "trap": "SIGSYS",
    "notify": "supervisor decides",
    "trace": "tracer decides",
    "computed": "action computed at run time",
    "errno 0": "returns 0 but does nothing",
}


def _clock_groups(clocks: Sequence[str]) -> list[str]:
    if len(clocks) == len(CLOCKS):
        return ["all"]
    groups, rest = [], list(clocks)
    for group, ids in _CLOCK_GROUPS.items():
        names = {CLOCKS[clock] for clock in ids}
        if names <= set(rest):
            groups.append(group)
            rest = [name for name in rest if name not in names]
    return [*groups, *clock_list(rest).split()]


def _clocks(screen: Screen, call: DeniedCall) -> str:
    return ", ".join(_clock_groups(call.clocks)) if screen.is_short else clock_list(call.clocks)


def _fate(call: DeniedCall, fate: str) -> Cell:
    if fate == SERVED:
        return "works", "yellow"
    if fate == RETRIED:
        return "retried", "green"
    if call.only_with:
        return "ENOSYS or retried", "yellow"
    return " or ".join(_ACTIONS.get(action, action) for action in call.actions) + "*" * call.conditional, "red"


def _names(verdict: SeccompVerdict, calls: Sequence[DeniedCall]) -> str:
    """With the clocks, since a call can work for some and fail for others."""
    clocks: dict[str, dict[str, None]] = {}
    for call in calls:
        clocks.setdefault(call.syscall, {}).update(dict.fromkeys(call.clocks))
    names = [f"{name} ({listed(_clock_groups(list(each)))} clocks)" if each else name for name, each in clocks.items()]
    if all(call.abi == "x32" for call in calls):
        return f"{listed(names)} in x32 programs"
    if all(call.abi != verdict.abis[0] for call in calls):
        return f"{listed(names)} in 32-bit programs"
    return listed(names)


def _verdicts(verdict: SeccompVerdict) -> Iterator[tuple[Cell, str]]:
    """A tag and a sentence for each kind of finding, the worst first."""
    if not verdict.is_filtered:
        yield ("Unfiltered", "yellow"), "No seccomp filter is installed."
        return
    if not verdict.is_complete:
        yield ("Incomplete", "yellow"), 'Part of the filter is unknown. See "Not checked" below.'
    failing = [call for call in verdict.calls if call.when_slow == FAILS]
    if now := [call for call in failing if call.here == FAILS and not call.only_with]:
        tag, verb = ("May break now", "may") if all(call.conditional for call in now) else ("Breaks now", "will")
        yield (tag, "red"), f"On this machine, {_names(verdict, now)} {verb} fail."
    if later := [call for call in failing if call.here != FAILS and not call.only_with]:
        tag, verb = ("May break later", "may") if all(call.conditional for call in later) else ("Breaks later", "will")
        yield (tag, "red"), f"With a slow clocksource, {_names(verdict, later)} {verb} fail."
    if some := [call for call in failing if call.only_with]:
        text = f"With {some[0].only_with}, {_names(verdict, some)} will fail. Other libcs retry with the older syscall."
        yield ("Depends on libc", "yellow"), text
    denied = _denied(verdict).lower()
    if served := [call for call in verdict.calls if call.here == SERVED]:
        text = f"The vDSO answers {_names(verdict, served)} without making the {denied} syscall."
        yield ("Still works" if verdict.is_complete else "May still work", "yellow"), text
    if verdict.io_uring:
        text = f"A program can use io_uring in place of {count(len(verdict.io_uring), f'{denied} syscall')}."
        yield ("Can be evaded" if verdict.is_complete else "May be evaded", "yellow"), text
    if not verdict.is_complete:  # the part that was not judged could undo any good news
        return
    if not failing:
        yield ("Clocks work", "green"), "The filter breaks no vDSO call, even with a slow clocksource."
    if not verdict.io_uring_open:
        yield ("No io_uring", "green"), "The filter denies io_uring_setup."
    elif not verdict.io_uring:
        yield ("No evasion", "green"), "io_uring is allowed, but it cannot replace any denied syscall."


def _denied(verdict: SeccompVerdict) -> str:
    return "Denied" if verdict.is_complete else "Possibly denied"


def _show_calls(screen: Screen, verdict: SeccompVerdict, clocksource: str | None) -> None:
    abis_by_calls: dict[tuple[DeniedCall, ...], list[str]] = {}  # ABIs that fare alike share a table
    for abi in verdict.abis:
        if calls := tuple(dataclasses.replace(call, abi="") for call in verdict.calls if call.abi == abi):
            abis_by_calls.setdefault(calls, []).append(abi)
    for calls, abis in abis_by_calls.items():
        screen.heading(f"{_denied(verdict)} syscalls that the vDSO also implements ({listed(abis)})")
        rows: list[list[Cell]] = []
        for index, call in enumerate(calls):
            is_repeat = index > 0 and calls[index - 1].syscall == call.syscall
            fates = _fate(call, call.here), _fate(call, call.when_slow)
            rows.append(["" if is_repeat else call.syscall, *fates, _clocks(screen, call)])
        screen.table(
            rows, ("call", f"here ({clocksource})" if clocksource else "here", "slow clocksource", "clocks"), indent=2
        )
        for syscall, note in dict.fromkeys((call.syscall, call.note) for call in calls if call.note):
            screen.line("  ", (f"{syscall}: {note}", "dim"))
        if any(call.conditional and call.when_slow == FAILS for call in calls):
            screen.line("  ", ("* Depends on the arguments, capabilities, runtime or supervisor.", "dim"))


def _show_ring(screen: Screen, verdict: SeccompVerdict) -> None:
    screen.heading(f"{_denied(verdict)} syscalls that io_uring can replace")
    if screen.is_short:
        names = [bypass.syscall for bypass in verdict.io_uring]
        more = f" and {len(names) - _MOST_NAMES} more (-v lists them)" if len(names) > _MOST_NAMES else ""
        screen.line("  ", (", ".join(names[:_MOST_NAMES]) + more, "yellow"))
    else:
        rows = [(bypass.syscall, bypass.operation, bypass.since) for bypass in verdict.io_uring]
        screen.table(rows, ("syscall", "operation", "since Linux"), indent=2)
    screen.line("  ", ("Seccomp does not filter io_uring operations. Deny io_uring_setup to stop them.", "dim"))


def _show_warnings(screen: Screen, warnings: Sequence[str]) -> None:
    screen.heading("Warnings")
    for warning in warnings:
        screen.line("  - ", warning)


def _next_steps(result: SeccompAudit) -> list[Step]:
    for each in result.profiles:
        if each.format in _EDITABLE and any(map(is_needed, each.calls)):
            path = each.source if can_be_read_again(each.source) else "PROFILE"
            return [Step("allow the syscalls that the vDSO needs", ("audit", "--seccomp", path, "--fix", "-o", path))]
    return []


def show_seccomp(screen: Screen, result: SeccompAudit) -> None:
    for index, verdict in enumerate(result.profiles):
        title = f"{verdict.name} in {verdict.source}" if verdict.name else verdict.source
        screen.heading(f"{title} ({_FORMATS[verdict.format]}; {listed(verdict.abis)})", gap=index > 0)
        if verdict.also_read:
            screen.line("  ", (f"Also read: {listed(verdict.also_read)}.", "dim"))
        screen.table(_verdicts(verdict), indent=2)
        _show_calls(screen, verdict, result.clocksource)
        if verdict.advice:
            screen.heading("To allow the syscalls that the vDSO falls back to")
            screen.line("  ", verdict.advice)
        if verdict.io_uring:
            _show_ring(screen, verdict)
        if verdict.warnings and verdict.is_filtered:
            _show_warnings(screen, verdict.warnings)
    if result.gaps:
        screen.heading("Not checked")
    for sentence in gap_lines(result.gaps):
        screen.line("  - ", (sentence, "yellow"))
    show_next(screen, _next_steps(result))


def show_gaps(screen: Screen, result: SeccompAudit) -> None:
    for sentence in gap_lines(result.gaps):
        screen.line("vdsoscope: ", f"not checked: {sentence}")


def show_failures(screen: Screen, result: SeccompAudit) -> None:
    if result.failures == ONLY_GAPS:
        screen.line("vdsoscope: ", f"--fail-on cannot pass: {count(len(result.gaps), 'part')} could not be checked")
        return
    for key in result.failures:
        found = getattr(result, key)
        what = count(len(found), "warning") if key == "warnings" else ", ".join(found)
        screen.line("vdsoscope: ", f"failed on {key}: {what}")
