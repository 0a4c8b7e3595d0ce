"""Analyse each file once, in parallel, and put together what each target can do."""

import multiprocessing
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field, replace

from vdsoscope import progress
from vdsoscope.commands.audit.findings import KINDS, Finding
from vdsoscope.commands.audit.objects import Analysis, analyse
from vdsoscope.commands.audit.targets import Member, Plan, explain, plan_of_process, plans_of_paths
from vdsoscope.errors import InputError
from vdsoscope.image.elf import Damaged
from vdsoscope.programs.libc import CLOCK_SYSCALLS
from vdsoscope.programs.program import Program, mapped
from vdsoscope.values import StrPath

UNFORESEEN = "its analysis failed, which is a fault of vdsoscope's"
MAX_PE = 512 << 20
_MUSL = re.compile(r"(ld-musl-|libc\.musl-)|libc\.so$")
_CXX = re.compile(r"lib(std)?c\+\+\.so")
_ENGINES = {"python": "Python", "libpython": "Python", "node": "Node.js", "libnode": "Node.js", "java": "Java",
            "libjvm": "Java", "perl": "Perl", "ruby": "Ruby", "libstdc++": "C++", "libc++": "C++"}  # fmt: skip
_RSEQ_SINCE, _GETRANDOM_SINCE = 35, 41


@dataclass(frozen=True)
class Target:
    path: str
    error: str | None
    runtime: str | None
    findings: tuple[Finding, ...]
    abi: str | None
    interpreter: str | None  # of a script
    libraries: tuple[str, ...]
    warnings: tuple[str, ...]
    named: bool = field(repr=False)


@dataclass(frozen=True)
class ProgramAudit:
    mode: str
    targets: tuple[Target, ...]


def _analyse_file(real: str, is_pe: bool) -> Analysis | str:
    try:
        with mapped(real) as data:
            if not is_pe:
                return analyse(Program(data))
            if len(data) > MAX_PE:
                raise Damaged(f"it is larger than {MAX_PE >> 20} MiB, which is the limit for a PE file")
            from vdsoscope.commands.audit.windows_dll import analyse_pe

            return Analysis(analyse_pe(data[:]), "Windows", None)
    except (OSError, Damaged) as error:
        return explain(error)
    except Exception as error:  # one strange file must not end the audit of a thousand
        return f"{UNFORESEEN}: {error!r}"


def _in_children(files: dict[str, bool], workers: int) -> Iterator[tuple[str, Analysis | str]]:
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        futures = {pool.submit(_analyse_file, *file): file[0] for file in files.items()}
        try:
            for future in as_completed(futures):
                if not isinstance(future.exception(), BrokenExecutor):
                    yield futures[future], future.result()
        finally:
            pool.shutdown(cancel_futures=True)


def _analyse_all(files: dict[str, bool]) -> dict[str, Analysis | str]:
    """lief can crash, so a PE file is always read in a child. After a crash, the rest go one by one."""
    if len(files) < 4 and not any(files.values()):
        return {real: _analyse_file(real, False) for real in files}
    results = {}
    for real, result in _in_children(files, min(len(os.sched_getaffinity(0)), len(files), 16)):
        results[real] = result
        progress.report("Auditing", len(results), len(files))
    for real in files.keys() - results.keys():
        results[real] = dict(_in_children({real: files[real]}, 1)).get(real, "reading it crashed the analysis")
    return results


def _is_libc(member: Member) -> bool:
    return bool(
        member.header and (member.header.glibc or _MUSL.match(os.path.basename(member.shown)))
    ) and not _is_ordinary(member)


def _is_ordinary(member: Member) -> bool:
    """Libraries that are not glibc, but define one of its version names."""
    return os.path.basename(member.shown).startswith(("libgcc_s", "libcrypt"))


def _through_libc(finding: Finding, abi: str | None, glibc: int) -> Finding | None:
    """What an import comes to with this libc."""
    if finding.via == "sched_getcpu" and glibc >= _RSEQ_SINCE:
        return replace(finding, kind="rseq", name="sched_getcpu")
    if (finding.via == "getrandom" and glibc < _GETRANDOM_SINCE) or (finding.name == "getcpu" and abi == "aarch64"):
        return None
    return finding


def _runtime(plan: Plan, main: Analysis, glibc: int) -> str:
    stems = [re.split(r"[-.0-9]", os.path.basename(name))[0] for m in plan.members for name in (m.shown, m.real)]
    engine = main.language or next((name for stem, name in _ENGINES.items() if stem in stems), None)
    header = plan.members[0].header
    libc = f"glibc 2.{glibc}" if glibc else None
    if header and (
        "ld-musl" in (header.interpreter or "") or any(_MUSL.match(os.path.basename(m.shown)) for m in plan.members)
    ):
        libc = "musl"
    elif header and "ld-linux" in (header.interpreter or ""):
        libc = libc or "glibc"
    elif header and not header.needed and not header.interpreter:
        libc = f"static {main.static_libc}" if main.static_libc else "static" if engine else "no known libc"
    return ", ".join(filter(None, (engine, libc))) or "unknown"


def _target(plan: Plan, results: dict[str, Analysis | str]) -> Target:
    main = results[plan.members[0].real] if plan.members else plan.error or ""
    if isinstance(main, str):
        return Target(plan.path, main, None, (), None, plan.interpreter, (), tuple(plan.warnings), plan.named)
    header = plan.members[0].header
    abi = header.abi if header else None
    glibc = max((m.header.glibc for m in plan.members if m.header and _is_libc(m)), default=0)
    findings: list[Finding] = []
    warnings = [*plan.warnings, *filter(None, [main.warning])]
    for member in sorted(
        plan.members, key=lambda m: m is not plan.members[0] and bool(_CXX.match(os.path.basename(m.shown)))
    ):
        analysis = results.get(member.real)
        if isinstance(analysis, str):
            warnings.append(f"{member.shown} is not audited: {analysis}")
        if not isinstance(analysis, Analysis) or (member is not plan.members[0] and _is_libc(member)):
            continue
        found = [_through_libc(f, abi, glibc) if f.evidence == "import" else f for f in analysis.findings]
        if member is not plan.members[0] and _CXX.match(
            os.path.basename(member.shown)
        ):  # like libc, it holds what few use
            used = {f.kind for f in findings if (f.via or "").startswith("std::")}
            found = [
                f for f in found if f and f.kind in used and (f.kind != "vdso" or (f.symbol or "").endswith("::now()"))
            ]
        findings += [replace(f, object=member.shown) for f in found if f]
    findings.sort(key=lambda finding: KINDS.index(finding.kind))
    libraries = tuple(member.shown for member in plan.members[1:])
    return Target(
        plan.path,
        None,
        _runtime(plan, main, glibc),
        tuple(findings),
        abi,
        plan.interpreter,
        libraries,
        tuple(warnings),
        plan.named,
    )


def needless_syscalls(target: Target) -> list[Finding]:
    """Raw clock syscalls, but for those in an object that looks the vDSO up itself, which are its fallbacks."""
    looks_up = {f.object for f in target.findings if f.kind == "vdso" and f.evidence == "string"}
    return [f for f in target.findings if f.kind == "syscall" and f.name in CLOCK_SYSCALLS and f.object not in looks_up]


def audit_programs(
    paths: StrPath | Sequence[StrPath] = (), *, pid: int | None = None, root: StrPath | None = None
) -> ProgramAudit:
    """What these programs, folders or this process can do that strace will miss. Nothing is run."""
    names = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if bool(names) == (pid is not None) or (root is not None and not names):
        raise InputError("audit needs either paths, with or without --root, or --pid", "Give one of the two.")
    if root is not None and not os.path.isdir(root):
        raise InputError(
            f"the root {os.fspath(root)} is not a folder", "Give the folder that the image was unpacked into."
        )
    plans = plans_of_paths(names, None if root is None else os.fspath(root)) if pid is None else [plan_of_process(pid)]
    members = {m.real: m for plan in plans for m in plan.members if m is plan.members[0] or not _is_libc(m)}
    largest_first = sorted(members, key=lambda real: -os.path.getsize(real) if os.path.exists(real) else 0)
    results = _analyse_all({real: members[real].header is None for real in largest_first})
    return ProgramAudit("programs", tuple(_target(plan, results) for plan in plans))
