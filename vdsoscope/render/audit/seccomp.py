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
from vdsoscope.gates import gap_sentences
from vdsoscope.render.next_steps import Step, can_be_read_again, show_next
from vdsoscope.render.screen import Cell, Screen
from vdsoscope.render.words import clock_list, listed
from vdsoscope.values import count

_MOST_NAMES = 24
_MOST_WARNINGS = 8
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
    "notify": "up to a supervisor",
    "trace": "up to a tracer",
    "computed": "as the filter computes",
    "errno 0": "returns 0, no result",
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


def _clocks(call: DeniedCall, verbose: bool) -> str:
    return clock_list(call.clocks) if verbose else ", ".join(_clock_groups(call.clocks))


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
        return f"{listed(names)}, in x32 programs"
    if all(call.abi != verdict.abis[0] for call in calls):
        return f"{listed(names)}, in 32-bit programs"
    return listed(names)


def _verdicts(verdict: SeccompVerdict) -> Iterator[tuple[Cell, str]]:
    """A tag and a sentence for each kind of finding, the worst first."""
    if not verdict.is_filtered:
        yield ("Unfiltered", "yellow"), "no seccomp filter is installed."
        return
    if not verdict.is_complete:
        yield ("Incomplete", "yellow"), "a part was not judged, as the end of this report says."
    failing = [call for call in verdict.calls if call.when_slow == FAILS]
    if now := [call for call in failing if call.here == FAILS and not call.only_with]:
        is_certain = not all(call.conditional for call in now)
        yield ("Breaks now" if is_certain else "May break now", "red"), f"{_names(verdict, now)}."
    if later := [call for call in failing if call.here != FAILS and not call.only_with]:
        tag = "May break later" if all(call.conditional for call in later) else "Breaks later"
        yield (tag, "red"), f"with a slow clocksource, {_names(verdict, later)}."
    if some := [call for call in failing if call.only_with]:
        yield (
            ("Depends on libc", "yellow"),
            f"{some[0].only_with} fails on {_names(verdict, some)}. Others fall back to the old call, and work.",
        )
    bypassed = "Bypassed" if verdict.is_complete else "May be bypassed"
    if served := [call for call in verdict.calls if call.here == SERVED]:
        yield (bypassed, "yellow"), f"the vDSO still serves {_names(verdict, served)}."
    if verdict.io_uring:
        denied = count(len(verdict.io_uring), "denied syscall" if verdict.is_complete else "possibly denied syscall")
        yield (bypassed, "yellow"), f"io_uring can do the work of {denied}."
    if not verdict.is_complete:  # the part that was not judged could undo any good news
        return
    if not failing:
        yield ("Clocks work", "green"), "no fallback of the vDSO is broken, whatever the clocksource."
    if not verdict.io_uring_open:
        yield ("No io_uring", "green"), "io_uring_setup is denied."
    elif not verdict.io_uring:
        yield ("No bypass", "green"), "io_uring is allowed, but can do nothing that is denied."


def _denied(verdict: SeccompVerdict) -> str:
    return "Denied" if verdict.is_complete else "Possibly denied"


def _show_calls(screen: Screen, verdict: SeccompVerdict, clocksource: str | None, verbose: bool) -> None:
    abis_by_calls: dict[tuple[DeniedCall, ...], list[str]] = {}  # ABIs that fare alike share a table
    for abi in verdict.abis:
        if calls := tuple(dataclasses.replace(call, abi="") for call in verdict.calls if call.abi == abi):
            abis_by_calls.setdefault(calls, []).append(abi)
    for calls, abis in abis_by_calls.items():
        screen.heading(f"{_denied(verdict)} to {listed(abis)} programs")
        rows: list[list[Cell]] = []
        for index, call in enumerate(calls):
            is_repeat = index > 0 and calls[index - 1].syscall == call.syscall
            fates = _fate(call, call.here), _fate(call, call.when_slow)
            rows.append(["" if is_repeat else call.syscall, *fates, _clocks(call, verbose)])
        screen.table(
            rows, ("call", f"here ({clocksource})" if clocksource else "here", "when slow", "clocks"), indent=2
        )
        for syscall, note in dict.fromkeys((call.syscall, call.note) for call in calls if call.note):
            screen.line("  ", (f"{syscall}: {note}", "dim"))
        if any(call.conditional and call.when_slow == FAILS for call in calls):
            screen.line("  ", ("* It depends on arguments, capabilities, the runtime or a supervisor.", "dim"))


def _show_ring(screen: Screen, verdict: SeccompVerdict, verbose: bool) -> None:
    screen.heading(f"{_denied(verdict)}, but io_uring can do their work")
    if verbose:
        rows = [(bypass.syscall, bypass.operation, bypass.since) for bypass in verdict.io_uring]
        screen.table(rows, ("syscall", "operation", "from Linux"), indent=2)
    else:
        names = [bypass.syscall for bypass in verdict.io_uring]
        more = f" and {len(names) - _MOST_NAMES} more (--verbose)" if len(names) > _MOST_NAMES else ""
        screen.line("  ", (", ".join(names[:_MOST_NAMES]) + more, "yellow"))
    screen.line("  ", ("Seccomp does not see what a ring does. To close this, deny io_uring_setup.", "dim"))


def _show_warnings(screen: Screen, warnings: Sequence[str], verbose: bool) -> None:
    screen.heading("Warnings")
    shown = warnings if verbose else warnings[:_MOST_WARNINGS]
    for warning in shown:
        screen.line("  - ", warning)
    if len(shown) < len(warnings):
        screen.line("  ", (f"and {len(warnings) - len(shown):,} more (--verbose)", "dim"))


def _next_step(result: SeccompAudit) -> Step:
    def source(verdict: SeccompVerdict) -> str:
        return verdict.source if verdict.format == "process" or can_be_read_again(verdict.source) else "PROFILE"

    first = result.profiles[0]
    for each in result.profiles:
        if each.format in _EDITABLE and any(map(is_needed, each.calls)):
            return Step("allow the fallbacks in it", ("audit", "--seccomp", source(each), "--fix", "-o", source(each)))
    if first.format == "process":
        pid = first.source.removeprefix("pid:")
        return Step("see which calls it makes past seccomp", ("trace", "-c", "--duration", "5", "-p", pid))
    if result.io_uring_bypassed or result.bypassed or result.broken_here:
        return Step("see whether a program can make such calls", ("audit", "PROGRAM"))
    sources = [word for each in dict.fromkeys(map(source, result.profiles)) for word in ("--seccomp", each)]
    return Step("keep it so, in CI", ("audit", *sources, "--fail-on", "fallback_denied,io_uring_bypassed"))


def show_seccomp(screen: Screen, result: SeccompAudit, verbose: bool = False) -> None:
    for index, verdict in enumerate(result.profiles):
        title = f"{verdict.name} in {verdict.source}" if verdict.name else verdict.source
        screen.heading(f"{title} ({_FORMATS[verdict.format]}; {listed(verdict.abis)})", gap=index > 0)
        if verdict.also_read:
            screen.line("  ", (f"Read with {listed(verdict.also_read)}.", "dim"))
        screen.table(_verdicts(verdict), indent=2)
        _show_calls(screen, verdict, result.clocksource, verbose)
        if verdict.advice:
            screen.heading("To allow the fallbacks")
            screen.line("  ", verdict.advice)
        if verdict.io_uring:
            _show_ring(screen, verdict, verbose)
        if verdict.warnings and verdict.is_filtered:
            _show_warnings(screen, verdict.warnings, verbose)
    if result.gaps:
        screen.heading("Not judged")
    for sentence in gap_sentences(result.gaps):
        screen.line("  - ", (sentence, "yellow"))
    show_next(screen, [_next_step(result)])


def show_gaps(screen: Screen, result: SeccompAudit) -> None:
    for sentence in gap_sentences(result.gaps):
        screen.line("vdsoscope: ", f"not judged: {sentence}")


def show_failures(screen: Screen, result: SeccompAudit) -> None:
    if result.failures == ONLY_GAPS:
        screen.line("vdsoscope: ", f"the gate cannot pass, since {count(len(result.gaps), 'part')} went unjudged")
        return
    for key in result.failures:
        found = getattr(result, key)
        what = count(len(found), "warning") if key == "warnings" else ", ".join(found)
        screen.line("vdsoscope: ", f"failed on {key}: {what}")
