"""One judge for every source of a seccomp filter."""

import dataclasses
import os
from collections.abc import Callable, Sequence

from vdsoscope.commands.audit.seccomp import documents, pitfalls, ring, subjects, vdso_calls
from vdsoscope.commands.audit.seccomp.filters import FAMILIES, Abi
from vdsoscope.commands.audit.seccomp.profile import find_profiles
from vdsoscope.commands.audit.seccomp.results import FAILS, DeniedCall, SeccompAudit, SeccompVerdict
from vdsoscope.commands.audit.seccomp.subjects import Subject
from vdsoscope.commands.audit.seccomp.vdso_calls import Machine
from vdsoscope.errors import InputError, UnavailableError
from vdsoscope.host.clocksource import clocksource
from vdsoscope.host.helpers import NATIVE_ABI
from vdsoscope.jsonfile import decode, read_bytes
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
            raise InputError(f"a seccomp audit has no list '{key}'", suggest(key, KEYS))
    return keys


def _is_process(source: StrPath) -> bool:
    return isinstance(source, str) and source.startswith("pid:")


def _read(sources: Sequence[StrPath], family: Sequence[Abi]) -> tuple[list[Subject], dict[str, str]]:
    """The subjects, and the text of each file of profiles. A profile's base may be in any of the files."""
    by_source: dict[str, list[Subject]] = {}
    texts = {}
    for source in sources:
        name = os.fspath(source)
        by_source[name] = []
        if _is_process(source):
            by_source[name] = subjects.of_process(name, family)
            continue
        raw = read_bytes(name, documents.REMEDY)
        if documents.is_binary(text := decode(raw, "surrogateescape")):
            by_source[name] = [subjects.of_program(name, raw, family)]
        else:
            texts[name] = text
    profiles = {name: find_profiles(documents.load(text, name), name) for name, text in texts.items()}
    every = [profile for each in profiles.values() for profile in each]
    speller = pitfalls.Speller()
    for name, each in profiles.items():
        by_source[name] = [subjects.of_profile(name, profile, every, family, speller) for profile in each]
    return [subject for each in by_source.values() for subject in each], texts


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
    )
    if filter is None:
        return dataclasses.replace(verdict, is_filtered=False)
    calls = [call for abi in abis for call in vdso_calls.denied_calls(filter, abi, machine, subject.has_counter)]
    warnings = list(subject.warnings)
    for abi in abis:
        if abi.name in machine.assumed and any(call.abi == abi.name for call in calls):
            warnings.append(
                f"The {abi.name} vDSO could not be tried here, and is taken to serve what one usually does."
            )
    is_open = ring.can_make_ring(filter, abis)
    if subject.holds_ring and not is_open:
        is_open = True
        warnings.append("It cannot make an io_uring, but it holds one already.")
    return dataclasses.replace(
        verdict,
        calls=tuple(calls),
        io_uring_open=is_open,
        io_uring=ring.bypasses(filter, abis[0]) if is_open else (),
        warnings=tuple(warnings),
    )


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


def audit_seccomp(
    profile: StrPath | Sequence[StrPath], *, fail_on: Sequence[str] = (), fix: bool = False
) -> SeccompAudit:
    """What a filter denies in vain, and which of the vDSO's fallbacks it breaks.

    `profile` is a file of profiles, a BPF program or "pid:PID", or several of those. The keys in `fail_on` whose
    lists are not empty become the result's `failures`. With `fix`, `fixed` is the file's text with the fallbacks
    allowed; the lists still describe the file as it is, and it is never written.
    """
    keys = _keys(fail_on)
    sources = list(dict.fromkeys([profile] if isinstance(profile, str | os.PathLike) else profile))
    if not sources:
        raise InputError("there is no seccomp profile to audit", documents.REMEDY)
    if fix and (len(sources) > 1 or _is_process(sources[0])):
        raise InputError("--fix prints one file of profiles", "Give it one such file at a time.")
    if NATIVE_ABI not in FAMILIES:
        raise UnavailableError(f"seccomp filters cannot be judged on {NATIVE_ABI}", "Use x86-64 or aarch64.")
    family, machine = FAMILIES[NATIVE_ABI], Machine()
    found, texts = _read(sources, family)
    result = _summary([_judge(subject, machine) for subject in found])
    failures = tuple(key for key in keys if getattr(result, key))
    for subject in found:
        # A base can open io_uring, and deny whatever the default allows. A gate must not pass over that.
        base_matters = "io_uring_bypassed" in keys or (subject.allows_by_default and bool(keys))
        if subject.missing_base and base_matters and not failures:
            raise InputError(
                f"{subject.name or subject.source} cannot pass without its base, {subject.missing_base}",
                "Add the base's file with another --seccomp.",
            )
    fixed = None
    if fix:
        from vdsoscope.commands.audit.seccomp.fix import fixed_text

        name = os.fspath(sources[0])
        if name not in texts:
            raise InputError(
                f"--fix cannot change {name}, a compiled program", "Give the profile that it was made from."
            )
        fixed, side_effects = fixed_text(texts[name], name, family, machine)
        result = dataclasses.replace(result, warnings=(*result.warnings, *side_effects))
    return dataclasses.replace(result, failures=failures, fixed=fixed)
