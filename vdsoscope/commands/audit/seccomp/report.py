"""One judge for every source of a seccomp filter."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence

from vdsoscope.commands.audit.seccomp import documents, pitfalls, ring, subjects, vdso_calls
from vdsoscope.commands.audit.seccomp.filters import FAMILIES, X32, Abi
from vdsoscope.commands.audit.seccomp.results import FAILS, ONLY_GAPS, DeniedCall, SeccompAudit, SeccompVerdict
from vdsoscope.commands.audit.seccomp.search import find_profiles
from vdsoscope.commands.audit.seccomp.subjects import Subject
from vdsoscope.commands.audit.seccomp.vdso_calls import Machine
from vdsoscope.errors import InputError, UnavailableError
from vdsoscope.gates import Gap, Verdict, judge
from vdsoscope.host.clocksource import clocksource
from vdsoscope.host.helpers import NATIVE_ABI
from vdsoscope.opening import read_document
from vdsoscope.values import StrPath, suggest

KEYS = [
    "bypassed",
    "fallback_denied",
    "other_fallbacks_denied",
    "broken_here",
    "conditional",
    "io_uring_bypassed",
    "warnings",
]


def _keys(fail_on: Sequence[str]) -> list[str]:
    texts = [fail_on] if isinstance(fail_on, str) else fail_on
    keys = list(dict.fromkeys(key.strip() for text in texts for key in text.split(",")))
    for key in keys:
        if key not in KEYS:
            raise InputError(f"--fail-on has no kind '{key}' for seccomp profiles", suggest(key, KEYS))
    return keys


def _is_process(source: StrPath) -> bool:
    return isinstance(source, str) and source.startswith("pid:")


def _read(sources: Sequence[StrPath], family: Sequence[Abi]) -> tuple[list[Subject], list[Gap], dict[str, str]]:
    """The subjects, the gaps, and the text of each file of profiles. A profile's base may be in any of the files."""
    by_source: dict[str, list[Subject]] = {}
    texts = {}
    for source in sources:
        name = os.fspath(source)
        by_source[name] = []
        if _is_process(source):
            by_source[name] = subjects.of_process(name, family)
            continue
        raw = read_document(name, documents.REMEDY)
        if (text := documents.text_of(raw)) is None:
            by_source[name] = [subjects.of_program(name, raw, family)]
        else:
            texts[name] = text
    found = {name: find_profiles(text, name, family) for name, text in texts.items()}
    every = [profile for each in found.values() for profile in each.profiles]
    speller = pitfalls.Speller()
    for name, each in found.items():
        by_source[name] = [subjects.of_profile(name, profile, every, family, speller) for profile in each.profiles]
        by_source[name] += each.others
    judged = [subject for each in by_source.values() for subject in each]
    gaps = [gap for each in found.values() for gap in each.gaps] + [gap for subject in judged for gap in subject.gaps]
    return judged, gaps, texts


def _untried_abis(calls: Sequence[DeniedCall], machine: Machine) -> list[str]:
    return [name for name in machine.assumed if any(call.abi == name for call in calls)]


def _judge(subject: Subject, machine: Machine) -> SeccompVerdict:
    filter, abis = subject.filter, subject.abis
    verdict = SeccompVerdict(
        subject.source,
        subject.name,
        subject.format,
        tuple(abi.name for abi in abis),
        (),
        True,
        (),
        tuple(subject.warnings),
        also_read=tuple(subject.also_read),
        is_complete=not subject.gaps,
    )
    if filter is None:
        return dataclasses.replace(verdict, is_filtered=False)
    calls = [call for abi in abis for call in vdso_calls.denied_calls(filter, abi, machine, subject.has_counter)]
    warnings = list(subject.warnings)
    for name in _untried_abis(calls, machine):
        warnings.append(
            f"The {name} vDSO could not be tested here, so the audit assumes that it answers the usual calls."
        )
    makers = ring.abis_that_make_rings(filter, abis)
    is_open = bool(makers)
    if makers and abis[0] not in makers:
        warning = f"The filter denies io_uring_setup for {abis[0].name}, but allows it for {makers[0].name}."
        if makers == [X32]:
            warning += " If the kernel has x32, any program can use that. Deny syscall numbers from 0x40000000 up."
        warnings.append(warning)
    if subject.holds_ring and not is_open:
        is_open = True
        warnings.append("The process cannot create an io_uring, but it already has one open.")
    intended_abis = abis if subject.checks_architecture else abis[:1]
    needed = sorted({call.syscall for call in calls if vdso_calls.is_needed(call)})
    return dataclasses.replace(
        verdict,
        advice=subject.advise(needed) if subject.advise and needed else None,
        calls=tuple(calls),
        io_uring_open=is_open,
        io_uring=ring.bypasses(filter, *intended_abis) if is_open else (),
        warnings=tuple(warnings),
    )


def _gaps_of_gate(keys: Sequence[str], subject: Subject, verdict: SeccompVerdict, machine: Machine) -> Iterator[Gap]:
    """What went unseen, but matters only to some of the lists."""
    if "bypassed" in keys or "broken_here" in keys:
        for name in _untried_abis(verdict.calls, machine):
            yield Gap(
                subject.title,
                f"the {name} vDSO could not be tested here, so it is not known which calls it answers",
                "Use a machine that runs this ABI, or use --fail-on fallback_denied, which needs no test.",
            )
    if "io_uring_bypassed" in keys and subject.holds_ring is None and not verdict.io_uring_open:
        yield Gap(
            subject.title,
            "its file descriptors could not be read, so it may already have an io_uring open",
            "Run as root, with CAP_SYS_PTRACE.",
        )


def _failures(keys: Sequence[str], result: SeccompAudit) -> tuple[str, ...]:
    findings = tuple(key for key in keys if getattr(result, key))
    if keys and judge(bool(findings), result.gaps) == Verdict.UNPROVEN:
        return ONLY_GAPS
    return findings


def _summary(verdicts: Sequence[SeccompVerdict]) -> SeccompAudit:
    def syscalls(test: Callable[[DeniedCall], bool]) -> tuple[str, ...]:
        return tuple(sorted({call.syscall for verdict in verdicts for call in verdict.calls if test(call)}))

    when_slow = syscalls(vdso_calls.is_needed_when_slow)
    warnings = []
    for verdict in verdicts:
        label = f"{verdict.name or verdict.source}: " if len(verdicts) > 1 else ""
        warnings += [label + warning for warning in verdict.warnings]
    return SeccompAudit(
        "seccomp",
        bypassed=syscalls(lambda call: call.bypassed),
        fallback_denied=when_slow,
        other_fallbacks_denied=syscalls(lambda call: vdso_calls.is_needed(call) and call.syscall not in when_slow),
        conditional=syscalls(lambda call: call.conditional),
        io_uring_bypassed=tuple(sorted({bypass.syscall for verdict in verdicts for bypass in verdict.io_uring})),
        warnings=tuple(warnings),
        broken_here=syscalls(lambda call: call.here == FAILS),
        clocksource=clocksource().current,
        profiles=tuple(verdicts),
    )


def _refuse_to_edit(verdicts: Sequence[SeccompVerdict]) -> None:
    """If a filter that needs a change is in a format that --fix does not write, say what to change by hand."""
    if advised := [verdict for verdict in verdicts if verdict.advice]:
        raise InputError(
            f"--fix edits only container profiles, so {advised[0].source} needs a change by hand",
            " ".join(f"For {each.name}: {each.advice}" if each.name else f"{each.advice}" for each in advised),
        )


def audit_seccomp(
    profile: StrPath | Sequence[StrPath], *, fail_on: Sequence[str] = (), fix: bool = False
) -> SeccompAudit:
    """What a filter denies in vain, and which of the vDSO's fallbacks it breaks.

    `profile` is a file of profiles, a unit, a policy, a BPF program or "pid:PID", or several of those.

    The keys in `fail_on` whose lists are not empty become the result's `failures`. If there are none, but something
    could not be judged, then `failures` is ("gaps",). With `fix`, `fixed` is the file's text with the fallbacks
    allowed; the lists still describe the file as it is, and it is never written.
    """
    keys = _keys(fail_on)
    sources = list(dict.fromkeys([profile] if isinstance(profile, str | os.PathLike) else profile))
    if not sources:
        raise InputError("there is no seccomp profile to audit", documents.REMEDY)
    if fix and (len(sources) > 1 or _is_process(sources[0])):
        raise InputError("--fix needs exactly one profile file", "Run it once for each file.")
    if NATIVE_ABI not in FAMILIES:
        raise UnavailableError(f"seccomp filters cannot be checked on {NATIVE_ABI}", "Use x86-64 or aarch64.")
    family, machine = FAMILIES[NATIVE_ABI], Machine()
    found, gaps, texts = _read(sources, family)
    if not found:
        raise InputError(f"{gaps[0].subject} cannot be checked: {gaps[0].reason}", gaps[0].remedy)
    verdicts = [_judge(subject, machine) for subject in found]
    for subject, verdict in zip(found, verdicts, strict=True):
        gaps += _gaps_of_gate(keys, subject, verdict, machine)
    result = dataclasses.replace(_summary(verdicts), gaps=tuple(dict.fromkeys(gaps)))
    failures = _failures(keys, result)
    fixed = None
    if fix:
        from vdsoscope.commands.audit.seccomp.fix import fixed_text

        name = os.fspath(sources[0])
        if name not in texts:
            raise InputError(
                f"--fix cannot change {name}, a compiled BPF program", "Give the profile that it was made from."
            )
        _refuse_to_edit(verdicts)
        fixed, side_effects = fixed_text(texts[name], name, family, machine)
        result = dataclasses.replace(result, warnings=(*result.warnings, *side_effects))
    return dataclasses.replace(result, failures=failures, fixed=fixed)
