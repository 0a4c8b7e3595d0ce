"""Put together what each target can do, from the analyses of its files."""

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from vdsoscope.commands.audit import blind_spots, runtime
from vdsoscope.commands.audit.analysing import analyse_all, analyse_file
from vdsoscope.commands.audit.findings import AuditFinding
from vdsoscope.commands.audit.gate import Gate, gap_of, gaps_of, kinds_to_fail_on
from vdsoscope.commands.audit.inputs.exclusions import Exclusions
from vdsoscope.commands.audit.inputs.processes import file_set_of_process
from vdsoscope.commands.audit.inputs.targets import FileSet, Member, Survey, survey_paths
from vdsoscope.commands.audit.objects import Analysis
from vdsoscope.commands.audit.unread import EVERY_KIND, TRACE_IT, Unread
from vdsoscope.errors import InputError
from vdsoscope.gates import Gap
from vdsoscope.host.process import status_of
from vdsoscope.programs.libc import CLOCK_SYSCALLS
from vdsoscope.programs.libc_routes import Routes, assumed
from vdsoscope.values import StrPath

_SECCOMP_MODES = {"0": "none", "1": "strict", "2": "filter"}
_GIVE_WHOLE_FILES = "Check that the file is a complete program, library or script."


@dataclass(frozen=True)
class AuditTarget:
    """A program, library, script or process with its libraries: its findings, or in `error` why it was not read."""

    path: str
    error: str | None
    runtime: str | None
    findings: tuple[AuditFinding, ...]
    abi: str | None
    interpreter: str | None  # of a script
    libraries: tuple[str, ...]
    warnings: tuple[str, ...]
    named: bool = field(repr=False)  # asked for by name, not found in a folder
    seccomp: str | None = None  # of a process: "none", "strict" or "filter"
    seccomp_filters: int | None = None  # how many; Linux says so from 5.9
    remedy: str | None = None  # for the error
    gaps: tuple[str, ...] = field(default=(), repr=False)  # the warnings about code that will run and was not read
    blind_spots: tuple[str, ...] = field(default=(), repr=False)  # the warnings about code that it can bring in
    can_run: bool = field(default=False, repr=False)  # by its path, on this machine
    type: str | None = None  # "program", "library", "script" or "windows"
    aliases: tuple[str, ...] = ()  # the other paths of the same file, in the folders that were audited

    @property
    def needless_syscalls(self) -> tuple[AuditFinding, ...]:
        """Clock syscalls, but for raw ones in an object that looks the vDSO up itself, which are its fallbacks."""
        looks_up = {f.object for f in self.findings if f.kind == "vdso" and f.evidence == "string" and not f.in_libc}
        made = (f for f in self.findings if f.kind == "syscall" and f.name in CLOCK_SYSCALLS)
        return tuple(f for f in made if f.in_libc or f.object not in looks_up)


@dataclass(frozen=True)
class AuditFailure:
    """A target that does not pass: it uses some of the kinds in `fail_on`, or a part that had to be read was not."""

    path: str
    kinds: tuple[str, ...]  # sorted; none if it could not be read
    error: str | None
    remedy: str | None = None  # for the error


@dataclass(frozen=True)
class ProgramAudit:
    """What `audit_programs` found. `failures` is empty just when the command exits 0."""

    mode: str
    targets: tuple[AuditTarget, ...]
    failures: tuple[AuditFailure, ...] = field(default=(), repr=False)
    gaps: tuple[Gap, ...] = ()  # with `fail_on`, only those that can hide a finding of its kinds
    excluded: tuple[str, ...] = ()  # the files and folders that `exclude` left out
    unused_patterns: tuple[str, ...] = field(default=(), repr=False)  # of `exclude`: they matched nothing
    passed_over: tuple[Gap, ...] = ()  # archives and foreign code in the folders; some are gaps too


class _Audited(NamedTuple):
    file_set: FileSet
    target: AuditTarget
    unread: list[Unread]


def _refused(file_set: FileSet, error: str) -> _Audited:
    target = AuditTarget(
        file_set.path,
        error,
        None,
        (),
        None,
        file_set.interpreter,
        (),
        tuple(file_set.warnings),
        file_set.named,
        remedy=file_set.remedy,
        type=file_set.type,
        aliases=tuple(file_set.aliases),
    )
    return _Audited(file_set, target, [Unread(file_set.path, error, file_set.remedy or _GIVE_WHOLE_FILES)])


def _unread_in(file_set: FileSet, member: Member, analysis: Analysis | str) -> list[Unread]:
    if isinstance(analysis, str):
        return [Unread(member.shown, analysis, "Install it again.")]
    parts = [part._replace(subject=member.shown) for part in analysis.unread]
    # A Windows program that lies in a folder is no part of what runs on Linux. One that was named is asked about.
    if member.header is None and file_set.named:
        return [part._replace(hides=EVERY_KIND) if "shared-data" in part.hides else part for part in parts]
    return parts


def _unread_of_libc(file_set: FileSet, routes: Routes | None) -> Iterator[Unread]:
    program = file_set.members[0].shown
    libcs = [member for member in file_set.members if runtime.is_libc(member)]
    if any(member.is_excluded for member in (file_set.members[0], *libcs)):
        return
    if routes and routes.vsyscalls:
        functions = ", ".join(routes.vsyscalls)
        reason = f"its libc calls the vsyscall page for {functions}, and may also do so internally"
        yield Unread(program, reason, TRACE_IT, frozenset(("vsyscall",)))


def _audit_file_set(
    file_set: FileSet, results: dict[str, Analysis | str], libcs: dict[str, Analysis | str], is_running: bool
) -> _Audited:
    main = results[file_set.members[0].real] if file_set.members else file_set.error or ""
    if isinstance(main, str):
        return _refused(file_set, main)
    header = file_set.members[0].header
    abi = header.abi if header else None
    warnings, unread = list(file_set.warnings), list(file_set.gaps)
    read: list[tuple[Member, Analysis]] = []
    for member in file_set.members:
        if member.is_excluded:
            continue
        is_program = member is file_set.members[0]
        is_its_libc = runtime.is_libc(member) and not is_program
        analysis = (libcs if is_its_libc else results)[member.real]
        unread += _unread_in(file_set, member, analysis)
        if isinstance(analysis, Analysis) and not is_its_libc:
            read.append((member, analysis))
            warnings += [warning if is_program else f"in {member.shown}, {warning}" for warning in analysis.warnings]

    shared = runtime.shared_routes(file_set, libcs)
    routes = main.routes or shared
    findings = runtime.findings_of(file_set, read, routes or assumed(abi, runtime.is_musl(file_set)))
    if routes is None and any(finding.in_libc and finding.evidence != "code" for finding in findings):
        warnings.append("its libc could not be read, so the audit assumes that it reads clocks as a recent libc does")
    unread += _unread_of_libc(file_set, routes)
    gaps = [part.reason if part.subject == file_set.path else f"{part.subject}: {part.reason}" for part in unread]
    open_ended = tuple(
        blind_spots.describe(
            frozenset().union(*(analysis.reaches for member, analysis in read if runtime.is_own(file_set, member))),
            frozenset().union(*(analysis.reaches for _, analysis in read)),
            runtime.engine_of(file_set, main),
            has_nss=not runtime.is_musl(file_set),
            is_running=is_running,
        )
    )
    target = AuditTarget(
        file_set.path,
        None,
        runtime.describe(file_set, main, shared),
        tuple(findings),
        abi,
        file_set.interpreter,
        tuple(member.shown for member in file_set.members[1:] if not member.is_excluded),
        (*gaps, *warnings, *open_ended),
        file_set.named,
        gaps=tuple(gaps),
        blind_spots=open_ended,
        type=file_set.type,
        aliases=tuple(file_set.aliases),
    )
    return _Audited(file_set, target, unread)


def _audit_all(file_sets: Sequence[FileSet], is_running: bool = False) -> list[_Audited]:
    members = {
        m.real: m
        for file_set in file_sets
        for m in file_set.members
        if m is file_set.members[0] or not (runtime.is_libc(m) or m.is_excluded)
    }
    largest_first = sorted(members, key=lambda real: -os.path.getsize(real) if os.path.exists(real) else 0)
    results = analyse_all({real: members[real].header is None for real in largest_first})
    libc_files = {m.real for file_set in file_sets for m in file_set.members if runtime.is_libc(m)}
    libcs = {real: analyse_file(real, is_pe=False, as_libc=True) for real in libc_files}
    return [_audit_file_set(file_set, results, libcs, is_running) for file_set in file_sets]


def _can_run(file_set: FileSet) -> bool:
    header = file_set.members[0].header if file_set.members else None
    if header is None or ((header.soname or header.needed) and not header.interpreter):
        return False
    machine = os.uname().machine
    return header.abi in (machine, "i386" if machine == "x86_64" else machine) and os.access(file_set.path, os.X_OK)


def _with_seccomp(target: AuditTarget, pid: int) -> AuditTarget:
    """A filter belongs to a thread, and /proc/PID/status is the first thread's."""

    def state(of: int | str) -> tuple[str | None, int | None]:
        status = status_of(of)
        filters = status.get("Seccomp_filters")
        return _SECCOMP_MODES.get(status.get("Seccomp", "")), int(filters) if filters else None

    mode, filters = state(pid)
    threads = [os.path.basename(path) for path in glob.glob(f"/proc/{pid}/task/*")]
    others = sorted(int(tid) for tid in threads if state(f"{pid}/task/{tid}") not in ((mode, filters), (None, None)))
    warnings = target.warnings
    if others:
        warnings += (f"seccomp is set differently in {len(others):,} of its threads, such as {others[0]}",)
    return replace(target, seccomp=mode, seccomp_filters=filters, warnings=warnings)


def _kinds_found(target: AuditTarget, kinds: frozenset[str]) -> tuple[str, ...]:
    return tuple(sorted(kinds.intersection(finding.kind for finding in target.findings)))


def _is_script_in_part_of_root(file_set: FileSet) -> bool:
    is_script = file_set.interpreter or file_set.missing_interpreter
    return bool(is_script) and not file_set.named and not file_set.in_whole_root


def _image_is_clean(root: str, kinds: frozenset[str], patterns: Sequence[str]) -> bool:
    """A script in a part of an image can run any program of that image, and nothing else."""
    survey = survey_paths(["/"], root, Exclusions(patterns))
    gate = Gate(kinds, survey.file_sets)
    return not gate.gaps_of_folders(survey.gaps) and not any(
        _kinds_found(target, kinds) or gate.gaps_among(file_set, unread)
        for file_set, target, unread in _audit_all(survey.file_sets)
    )


def _failure(path: str, found: tuple[str, ...], gaps: list[Unread]) -> AuditFailure:
    if found:
        return AuditFailure(path, found, None)
    gap = gap_of(gaps[0])
    return AuditFailure(path, (), gap.reason if gap.subject == path else f"{gap.subject}: {gap.reason}", gap.remedy)


def _each_gap_once(parts: list[Unread], file_sets: list[FileSet]) -> tuple[Gap, ...]:
    """A library that is a target is named by that path alone, and not also by the links that programs load it by."""
    targets = {each.members[0].real: each.path for each in file_sets if each.type == "library" and not each.is_link}
    names = {
        member.shown: targets[member.real]
        for each in file_sets
        for member in each.members[1:]
        if member.real in targets
    }
    return gaps_of(part._replace(subject=names.get(part.subject, part.subject)) for part in parts)


def _gaps_and_failures(
    audited: list[_Audited], folder_gaps: list[Unread], kinds: frozenset[str], image_is_clean: bool
) -> tuple[tuple[Gap, ...], tuple[AuditFailure, ...]]:
    """With no gate, a target fails only if it was named and could not be read at all."""
    gate = Gate(kinds, [each.file_set for each in audited])
    every_gap = gate.gaps_of_folders(folder_gaps)
    failures = [_failure(gap.subject, (), [gap]) for gap in every_gap if kinds]
    for file_set, target, unread in audited:
        gaps = [] if image_is_clean and _is_script_in_part_of_root(file_set) else gate.gaps_among(file_set, unread)
        every_gap += gaps
        found = _kinds_found(target, kinds)
        if found or (gaps and kinds):
            failures.append(_failure(target.path, found, gaps))
        elif target.error and target.named:
            failures.append(AuditFailure(target.path, (), target.error, target.remedy or _GIVE_WHOLE_FILES))
    return _each_gap_once(every_gap, [each.file_set for each in audited]), tuple(failures)


def audit_programs(
    paths: StrPath | Sequence[StrPath] = (),
    *,
    pid: int | None = None,
    root: StrPath | None = None,
    fail_on: Sequence[str] = (),
    exclude: Sequence[str] = (),
) -> ProgramAudit:
    """What these programs, folders or this process can do that strace will miss. Nothing is run.

    A target with a finding of one of the kinds in `fail_on`, or with a gap that could hide one, is listed in the
    result's `failures`. Files that match a glob in `exclude` are left out, with their findings and their gaps.
    """
    kinds = kinds_to_fail_on(fail_on)
    patterns = [os.fspath(each) for each in ([exclude] if isinstance(exclude, str | os.PathLike) else exclude)]
    exclusions = Exclusions(patterns)
    names = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if bool(names) == (pid is not None) or (root is not None and not names):
        raise InputError("audit needs either a PATH or --pid", "Give only one of them. --root needs a PATH.")
    if root is not None and not os.path.isdir(root):
        raise InputError(
            f"the root {os.fspath(root)} is not a folder", "Give the folder that the image was unpacked into."
        )
    image = None if root is None else os.fspath(root)
    survey = (
        survey_paths(names, image, exclusions) if pid is None else Survey([file_set_of_process(pid, exclusions)], [])
    )
    audited = _audit_all(survey.file_sets, is_running=pid is not None)
    targets = [each.target for each in audited]
    if pid is not None:
        targets = [_with_seccomp(target, pid) for target in targets]
    elif root is None:
        targets = [replace(target, can_run=_can_run(file_set)) for file_set, target, _ in audited]

    image_is_clean = False
    if kinds and image is not None and os.path.realpath(image) != "/":
        has_open_scripts = any(map(_is_script_in_part_of_root, survey.file_sets))
        image_is_clean = has_open_scripts and _image_is_clean(image, kinds, patterns)
    gaps, failures = _gaps_and_failures(audited, survey.gaps, kinds, image_is_clean)
    excluded = tuple(exclusions.left_out)
    return ProgramAudit("programs", tuple(targets), failures, gaps, excluded, exclusions.unused, survey.passed_over)
