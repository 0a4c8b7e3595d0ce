"""The text of `audit PATH`: one screen for a program, its own code apart from its libraries'."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from vdsoscope.commands.audit.findings import KINDS, AuditFinding
from vdsoscope.commands.audit.here import Here
from vdsoscope.commands.audit.report import AuditTarget, ProgramAudit
from vdsoscope.render.audit.folders import show_in_brief
from vdsoscope.render.audit.parts import MOST_NAMES, MOST_WARNINGS, labelled, show_this_machine, some
from vdsoscope.render.next_steps import Step, as_argument, show_next
from vdsoscope.render.screen import Cell, Screen
from vdsoscope.values import count

_MOST_IN_DETAIL = 3  # programs
_MOST_PLACES = 2
_VERDICTS = {
    "vdso": "can call the vDSO, unseen by strace and seccomp",
    "vsyscall": "can call the vsyscall page, unseen by strace",
    "io_uring": "can use io_uring, unseen by strace",
    "rseq": "can learn its CPU with no call",
    "instruction": "can read the CPU itself",
    "shared-data": "can read KUSER_SHARED_DATA, Windows' [vvar]",
    "syscall": "can make raw syscalls, which strace sees",
}
_UNKNOWN_NUMBER = "a number set at run time"


def _commonest_first(names: Iterable[str]) -> list[str]:
    return [name for name, _ in Counter(names).most_common()]


def _names(findings: Sequence[AuditFinding], most: int = MOST_NAMES) -> str:
    names = _commonest_first(finding.name for finding in findings if finding.name)
    if any(finding.name is None for finding in findings):
        names.append(_UNKNOWN_NUMBER)
    return some(names, most)


def _brief(symbol: str) -> str:
    """Without a C++ function's parameters."""
    return symbol.replace("(anonymous namespace)::", "").partition("(")[0] if "::" in symbol else symbol


def _by_kind(findings: Iterable[AuditFinding]) -> dict[str, list[AuditFinding]]:
    groups: dict[str, list[AuditFinding]] = {}
    for finding in findings:
        groups.setdefault(finding.kind, []).append(finding)
    return groups


def _where(findings: Sequence[AuditFinding]) -> str:
    sites = count(len({(finding.object, finding.address) for finding in findings}), "site")
    if all(finding.evidence == "string" for finding in findings):
        return "by a string alone"
    symbols = _commonest_first(_brief(f.symbol) for f in findings if f.symbol and f.evidence != "string")
    if not symbols:
        return sites
    if len(symbols) <= _MOST_PLACES and all(finding.symbol for finding in findings):
        return f"{sites}, in {', '.join(symbols)}"
    return f"{sites}, as in {min(symbols[:MOST_NAMES], key=len)}"


def _has_another_way(in_page: Sequence[AuditFinding], every: Sequence[AuditFinding]) -> bool:
    """libjvm.so, for one, keeps the vsyscall page for a libc that has no sched_getcpu."""
    others = {(f.object, (f.name or "").removeprefix("sched_")) for f in every if f.kind in ("vdso", "rseq")}
    return all(not finding.in_libc and (finding.object, finding.name) in others for finding in in_page)


def _own_code(screen: Screen, target: AuditTarget, has_exclusions: bool) -> None:
    own = [finding for finding in target.findings if finding.own]
    runtimes = {finding.object for finding in own}.intersection(target.libraries)
    title = f"The code of {target.interpreter}" if target.interpreter else "Its own code"
    screen.heading(", with ".join([title, *sorted(map(os.path.basename, runtimes))]), gap=False)
    for kind, found in _by_kind(f for f in own if not (f.kind == "syscall" and f.in_libc)).items():
        if kind == "syscall" and not target.abi:
            labelled(screen, kind, f"exports {count(len(found), 'syscall stub')}: {_names(found)}")
        elif kind == "syscall":
            labelled(screen, kind, f"{_VERDICTS[kind]}: {_names(found, 3)}")
        else:
            doubt = "; perhaps only a fallback" if kind == "vsyscall" and _has_another_way(found, own) else ""
            labelled(screen, kind, f"{_VERDICTS[kind]}: {_names(found)} ({_where(found)}{doubt})")
    needless = [finding for finding in target.needless_syscalls if finding.own]
    if by_libc := [finding for finding in needless if finding.in_libc]:
        text = f"its libc makes syscalls, which strace sees, where the vDSO would serve: {_names(by_libc)}"
        labelled(screen, "slow", text, "yellow")
    if raw := [finding for finding in needless if not finding.in_libc]:
        labelled(screen, "slow", f"has raw syscalls where the vDSO would serve: {_names(raw)}", "yellow")
    if not own and target.gaps:
        screen.line("  ", ("The part that could be checked has no finding. The warnings name the rest.", "yellow"))
    elif not own:
        unsure = has_exclusions or bool(target.warnings or target.findings)
        screen.line(
            "  ",
            "Nothing was found in what was read." if unsure else ("Nothing was found that strace would miss.", "green"),
        )


def _libraries(screen: Screen, target: AuditTarget) -> None:
    groups = _by_kind(finding for finding in target.findings if not finding.own)
    if groups:
        screen.heading("What its libraries contain, and it may never call", gap=False)
    for kind, found in groups.items():
        files = _commonest_first(os.path.basename(finding.object) for finding in found)
        labelled(screen, kind, f"{_names(found, 3)}; in {some(files, _MOST_PLACES)}")


def _seccomp(screen: Screen, target: AuditTarget) -> None:
    if target.seccomp == "filter":
        filters = count(target.seccomp_filters, "filter") if target.seccomp_filters else "a filter"
        labelled(
            screen, "seccomp", f"it runs under {filters}, which may refuse the syscall that a vDSO call falls back to"
        )
    elif target.seccomp == "strict":
        labelled(
            screen, "seccomp", "it runs in strict mode: a vDSO call that falls back to a syscall kills it", "yellow"
        )
    elif target.seccomp == "none":
        labelled(screen, "seccomp", "it runs under no filter")


def _warnings(screen: Screen, target: AuditTarget, verbose: bool) -> None:
    others = [warning for warning in target.warnings if warning not in target.blind_spots]
    shown = others if verbose or len(others) <= MOST_WARNINGS + 1 else others[:MOST_WARNINGS]
    if target.warnings:
        screen.heading("Warnings", gap=False)
    for warning in (*shown, *target.blind_spots):
        screen.line("  ", (warning, "yellow"))
    if len(shown) < len(others):
        screen.line("  ", (f"and {len(others) - len(shown):,} more, which --verbose lists", "yellow"))


def _every_site(screen: Screen, target: AuditTarget) -> None:
    by_object: dict[str, list[AuditFinding]] = {}
    for finding in sorted(target.findings, key=lambda finding: not finding.own):
        by_object.setdefault(finding.object, []).append(finding)
    for name, findings in by_object.items():
        screen.heading(f"In {name}")
        rows: list[tuple[Cell, ...]] = []
        for finding in sorted(findings, key=lambda f: (KINDS.index(f.kind), f.name or "", f.address or 0)):
            label, place = finding.name or "unknown number", [hex(finding.address or 0)]
            if finding.symbol and finding.symbol != finding.name:
                place.append(f"in {_brief(finding.symbol)}")
            if finding.number is not None:
                label += f" = {finding.number:#x}"
            elif finding.via not in (None, finding.name, "syscall", "svc"):
                place.append(f"by {finding.via}")
            if finding.aliases:
                place.append(f"also {', '.join(finding.aliases)}")
            rows.append(((finding.kind, "cyan"), label, (finding.evidence, "dim"), " ".join(place)))
        screen.table(rows, indent=2)


def _in_detail(screen: Screen, here: Here, target: AuditTarget, verbose: bool, gap: bool, has_exclusions: bool) -> None:
    through = f"a script for {target.interpreter}" if target.interpreter else None
    libraries = (
        f"{len(target.libraries):,} librar{'y' if len(target.libraries) == 1 else 'ies'}" if target.libraries else None
    )
    screen.heading(f"{target.path}: {', '.join(filter(None, (through, target.abi, target.runtime, libraries)))}", gap)
    if target.aliases:
        labelled(screen, "also named", some(target.aliases, len(target.aliases) if verbose else _MOST_PLACES))
    _seccomp(screen, target)
    _own_code(screen, target, has_exclusions)
    _libraries(screen, target)
    show_this_machine(screen, here, [target])
    _warnings(screen, target, verbose)
    if verbose:
        _every_site(screen, target)


def _errors(screen: Screen, result: ProgramAudit, verbose: bool) -> None:
    """A lone target's error is the command's own."""
    unread = [target for target in result.targets if target.error]
    if len(result.targets) == 1 and result.failures:
        return
    rows = [(target.path, target.error or "", target.remedy if target.named or verbose else None) for target in unread]
    _not_read(screen, ("not audited  ", "red"), sorted(rows, key=lambda row: row[2] is None), verbose)


def _not_read(screen: Screen, label: Cell, files: list[tuple[str, str, str | None]], verbose: bool) -> None:
    """Each is a path, a reason, and a remedy if that is to be shown. Those with none share a line for each reason."""
    groups: dict[tuple[str, str | None, str | None], list[str]] = {}
    for path, reason, remedy in files:
        groups.setdefault((reason, remedy, path if verbose or remedy else None), []).append(path)
    shown = list(groups.items())[: None if verbose else MOST_WARNINGS]
    for (reason, remedy, _), (path, *others) in shown:
        more = f" and {len(others):,} more" if others else ""
        screen.line(label, f"{path}{more}: {reason}{f'. {remedy}' if remedy else ''}")
    if left := len(files) - sum(len(paths) for _, paths in shown):
        screen.line(label, f"{left:,} more, which --verbose lists")


def _next_steps(read: list[AuditTarget], pid: int | None, root: str | None) -> Iterator[Step]:
    if pid is not None and read:
        yield Step("see which calls it really makes", ("trace", "-c", "--duration", "5", "-p", str(pid)))
        if read[0].seccomp == "filter":
            yield Step("see what its filter breaks", ("audit", "--seccomp", f"pid:{pid}"))
    elif len(read) > _MOST_IN_DETAIL:
        programs = [target for target in read if target.type == "program"] or read
        fullest = max(programs, key=lambda target: len({finding.kind for finding in target.findings if finding.own}))
        in_root = ("--root", root) if root else ()
        yield Step("see one of them in detail", ("audit", *in_root, as_argument(fullest.path)))
    elif runnable := [target.path for target in read if target.can_run]:
        path = runnable[0] if "/" in runnable[0] else f"./{runnable[0]}"  # or PATH would be searched
        yield Step("run it, and see which calls it really makes", ("trace", "-c", "--", path))
    elif any(target.abi for target in read):
        yield Step("see which calls a program really makes", ("trace", "-c", "--", "COMMAND"))


def show_programs(
    screen: Screen,
    result: ProgramAudit,
    here: Here,
    pid: int | None,
    verbose: bool = False,
    root: str | None = None,
    is_gate: bool = False,
) -> None:
    """A gate names what could not be audited among its gaps, so that is not said here too."""
    read = [target for target in result.targets if not target.error]
    if not result.targets:
        screen.line("No program is left to audit." if result.excluded else "No programs were found there.")
    elif len(read) > _MOST_IN_DETAIL and not verbose:
        show_in_brief(screen, here, read)
    else:
        for n, target in enumerate(read):
            _in_detail(screen, here, target, verbose, gap=n > 0, has_exclusions=bool(result.excluded))
    if not is_gate:
        _errors(screen, result, verbose)
    passed_over = [(each.subject, each.reason, each.remedy if verbose else None) for each in result.passed_over]
    _not_read(screen, ("not opened  ", "yellow"), passed_over, verbose)
    if result.excluded:
        screen.line(("excluded  ", "yellow"), some(result.excluded, len(result.excluded) if verbose else _MOST_PLACES))
    if not verbose and any(target.findings for target in read):
        kinds = "; --fail-on KIND lists the programs of a kind" if len(read) > _MOST_IN_DETAIL else ""
        screen.line((f"--verbose lists every site{kinds}.", "dim"))
    show_next(screen, _next_steps(read, pid, root))


def show_failures(screen: Screen, result: ProgramAudit) -> None:
    targets = {target.path: target for target in result.targets}
    for failure in result.failures:
        if not failure.kinds:
            continue
        found = [finding for finding in targets[failure.path].findings if finding.kind in failure.kinds]
        text = f"{failure.path} uses {', '.join(failure.kinds)}"
        if not any(finding.own for finding in found):
            text += f", if it calls that part of {some((os.path.basename(f.object) for f in found), _MOST_PLACES)}"
        elif failure.kinds == ("vsyscall",) and _has_another_way(found, targets[failure.path].findings):
            text += ", perhaps only as a fallback"
        screen.line(("FAILED  ", "red"), text)


def show_gaps(screen: Screen, result: ProgramAudit, verbose: bool) -> None:
    """A log gets every gap, and a terminal the first few."""
    shown = result.gaps if verbose or screen.width is None else result.gaps[:MOST_WARNINGS]
    for gap in shown:
        screen.line(("NOT CHECKED  ", "yellow"), str(gap))
    if len(shown) < len(result.gaps):
        screen.line(("NOT CHECKED  ", "yellow"), f"{len(result.gaps) - len(shown):,} more, which --verbose lists")
