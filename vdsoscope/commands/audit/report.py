"""Put together what each target can do, from the analyses of its files."""

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from vdsoscope.commands.audit import blind_spots, runtime
from vdsoscope.commands.audit.analysing import analyse_all, analyse_file
from vdsoscope.commands.audit.findings import KINDS, AuditFinding
from vdsoscope.commands.audit.inputs.targets import FileSet, file_set_of_process, file_sets_of_paths
from vdsoscope.commands.audit.objects import Analysis
from vdsoscope.errors import InputError
from vdsoscope.host.process import status_of
from vdsoscope.programs.libc import CLOCK_SYSCALLS
from vdsoscope.programs.libc_routes import assumed
from vdsoscope.values import StrPath, suggest

_SECCOMP_MODES = {"0": "none", "1": "strict", "2": "filter"}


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

    @property
    def needless_syscalls(self) -> tuple[AuditFinding, ...]:
        """Clock syscalls, but for raw ones in an object that looks the vDSO up itself, which are its fallbacks."""
        looks_up = {f.object for f in self.findings if f.kind == "vdso" and f.evidence == "string" and not f.in_libc}
        made = (f for f in self.findings if f.kind == "syscall" and f.name in CLOCK_SYSCALLS)
        return tuple(f for f in made if f.in_libc or f.object not in looks_up)


@dataclass(frozen=True)
class AuditFailure:
    """A target that does not pass: it uses some of the kinds in `fail_on`, or it had to be read and could not be."""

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


def _target(
    file_set: FileSet, results: dict[str, Analysis | str], libcs: dict[str, Analysis | str], is_running: bool
) -> AuditTarget:
    main = results[file_set.members[0].real] if file_set.members else file_set.error or ""
    if isinstance(main, str):
        return AuditTarget(
            file_set.path,
            main,
            None,
            (),
            None,
            file_set.interpreter,
            (),
            tuple(file_set.warnings),
            file_set.named,
            remedy=file_set.remedy,
        )
    header = file_set.members[0].header
    abi = header.abi if header else None
    warnings, read = [*file_set.warnings, *main.warnings], [(file_set.members[0], main)]
    gaps = list(file_set.gaps)
    for member in file_set.members[1:]:
        analysis = (libcs if runtime.is_libc(member) else results)[member.real]
        if isinstance(analysis, str):
            gaps.append(f"{member.shown} is not audited: {analysis}")
            warnings.append(gaps[-1])
        elif not runtime.is_libc(member):
            read.append((member, analysis))
            warnings += [f"in {member.shown}, {warning}" for warning in analysis.warnings]

    shared = runtime.shared_routes(file_set, libcs)
    routes = main.routes or shared
    findings = runtime.findings_of(file_set, read, routes or assumed(abi, runtime.is_musl(file_set)))
    if routes is None and any(finding.in_libc and finding.evidence != "code" for finding in findings):
        warnings.append("its libc could not be read, so its clock calls are assumed to go the way of a recent one")
    if routes and routes.vsyscalls:
        warnings.append(
            f"its libc calls the vsyscall page for {', '.join(routes.vsyscalls)}, and can do so for its own needs too"
        )
    unread = tuple(
        blind_spots.describe(
            frozenset().union(*(analysis.reaches for member, analysis in read if runtime.is_own(file_set, member))),
            frozenset().union(*(analysis.reaches for _, analysis in read)),
            runtime.engine_of(file_set, main),
            has_nss=not runtime.is_musl(file_set),
            is_running=is_running,
        )
    )
    return AuditTarget(
        file_set.path,
        None,
        runtime.describe(file_set, main, shared),
        tuple(findings),
        abi,
        file_set.interpreter,
        tuple(member.shown for member in file_set.members[1:]),
        (*warnings, *unread),
        file_set.named,
        gaps=tuple(gaps),
        blind_spots=unread,
    )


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


def _kinds(fail_on: Sequence[str]) -> set[str]:
    texts = [fail_on] if isinstance(fail_on, str) else fail_on
    kinds = {kind.strip() for text in texts for kind in text.split(",")}
    for kind in sorted(kinds - set(KINDS)):
        raise InputError(f"there is no kind '{kind}'", suggest(kind, list(KINDS)))
    return kinds


def _failures(targets: Sequence[AuditTarget], kinds: set[str]) -> Iterator[AuditFailure]:
    for target in targets:
        found = kinds.intersection(finding.kind for finding in target.findings)
        must_be_read = target.named or bool(kinds)  # a gate must not pass over what it could not read
        if found or (target.error and must_be_read):
            yield AuditFailure(target.path, tuple(sorted(found)), target.error, target.remedy)


def audit_programs(
    paths: StrPath | Sequence[StrPath] = (),
    *,
    pid: int | None = None,
    root: StrPath | None = None,
    fail_on: Sequence[str] = (),
) -> ProgramAudit:
    """What these programs, folders or this process can do that strace will miss. Nothing is run.

    A target with a finding of one of the kinds in `fail_on` is listed in the result's `failures`.
    """
    kinds = _kinds(fail_on)
    names = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if bool(names) == (pid is not None) or (root is not None and not names):
        raise InputError("audit needs either paths, with or without --root, or --pid", "Give one of the two.")
    if root is not None and not os.path.isdir(root):
        raise InputError(
            f"the root {os.fspath(root)} is not a folder", "Give the folder that the image was unpacked into."
        )
    file_sets = (
        file_sets_of_paths(names, None if root is None else os.fspath(root))
        if pid is None
        else [file_set_of_process(pid)]
    )
    members = {
        m.real: m
        for file_set in file_sets
        for m in file_set.members
        if m is file_set.members[0] or not runtime.is_libc(m)
    }
    largest_first = sorted(members, key=lambda real: -os.path.getsize(real) if os.path.exists(real) else 0)
    results = analyse_all({real: members[real].header is None for real in largest_first})
    libc_files = {m.real for file_set in file_sets for m in file_set.members if runtime.is_libc(m)}
    libcs = {real: analyse_file(real, is_pe=False, as_libc=True) for real in libc_files}
    targets = [_target(file_set, results, libcs, is_running=pid is not None) for file_set in file_sets]
    if pid is not None:
        targets = [_with_seccomp(target, pid) for target in targets]
    elif root is None:
        targets = [
            replace(target, can_run=_can_run(file_set)) for target, file_set in zip(targets, file_sets, strict=True)
        ]
    return ProgramAudit("programs", tuple(targets), tuple(_failures(targets, kinds)))
