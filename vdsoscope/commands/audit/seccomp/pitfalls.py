"""Warnings: where a profile does not do what it seems to say, or runtimes differ over it."""

import functools
from collections.abc import Iterator, Sequence

import system_calls

from vdsoscope.commands.audit.seccomp import filters, ring
from vdsoscope.commands.audit.seccomp.filters import Abi
from vdsoscope.commands.audit.seccomp.profile import Comparison, Profile, Rule
from vdsoscope.commands.audit.seccomp.readings import other_readings
from vdsoscope.commands.audit.seccomp.rules import RuleFilter, alternatives, merges_rightly
from vdsoscope.commands.audit.seccomp.vdso_calls import reads_of
from vdsoscope.host.served import Read
from vdsoscope.values import suggest

_MOST_OF_A_KIND = 20
_MOST_SPELLINGS = 100  # each takes milliseconds, and a file may hold a thousand profiles
# Linux has dropped these or never had them, but libseccomp knows them, and profiles name them.
_RETIRED = """_sysctl afs_syscall arm_sync_file_range bdflush break create_module ftime get_kernel_syms getpmsg gtty
idle lock mpx nfsservctl prof profil putpmsg query_module security stty tuxcall ulimit uselib vserver"""
_OTHER_SPELLINGS = {"x86_64": "amd64", "aarch64": "arm64"}


@functools.cache
def known_names() -> frozenset[str]:
    """Of every architecture."""
    return frozenset([*system_calls.syscalls().names(), *_RETIRED.split()])


class Speller:
    """Advice on unknown syscall names, shared by the profiles of one audit."""

    def __init__(self) -> None:
        self._advice: dict[str, str] = {}

    def advice(self, name: str) -> str:
        if name not in self._advice and len(self._advice) < _MOST_SPELLINGS:
            self._advice[name] = suggest(name, sorted(known_names()))
        return self._advice.get(name, "Check its spelling.")


def _unknown_names(profile: Profile, speller: Speller) -> Iterator[str]:
    unknown: dict[str, int] = {}
    for rule in profile.rules:
        for name in rule.names:
            if name not in known_names():
                unknown.setdefault(name, rule.number)
    for name, number in list(unknown.items())[:_MOST_OF_A_KIND]:
        advice = speller.advice(name)
        yield f"Rule {number} names '{name[:60]}', which is not a known syscall, so runtimes ignore it. {advice}"
    if len(unknown) > _MOST_OF_A_KIND:
        yield f"{len(unknown) - _MOST_OF_A_KIND:,} more names are not known syscalls."


def _mistaken_arches(profile: Profile, family: Sequence[Abi], judged: set[str]) -> Iterator[str]:
    native, compat = family
    for rule in profile.rules:
        for arches in (rule.includes.arches, rule.excludes.arches):
            if native.in_go in arches:
                continue
            misspelt = [arch for arch in arches if _OTHER_SPELLINGS.get(arch) == native.in_go]
            misspelt += [arch for arch in arches if arch == native.in_profile]
            if misspelt or (compat.in_go in arches and judged.intersection(rule.names)):
                yield (
                    f"The arches of rule {rule.number} do not match here, even for 32-bit programs: "
                    f"Docker and Podman compare them with '{native.in_go}' alone."
                )


def _is_plain(rule: Rule) -> bool:
    return not (rule.comparisons or rule.includes.caps or rule.excludes.caps)


def _overridden(filter: RuleFilter, syscall: str) -> Iterator[str]:
    winner = next((rule for rule in filter.effective_rules(syscall) if _is_plain(rule)), None)
    rules = [rule for rule in filter.rules.get(syscall, ()) if not (rule.includes.caps or rule.excludes.caps)]
    if winner:
        for rule in rules:
            if rule.action != winner.action:
                yield f"Rule {rule.number} has no effect on {syscall}: rule {winner.number} overrides it."
        return
    seen: dict[frozenset[Comparison], Rule] = {}
    is_contested = len({rule.action for rule in rules}) > 1
    for rule in rules:
        if filter.value_of(rule.action) == filter.default:
            if is_contested:
                yield (
                    f"Rule {rule.number} makes no exception for {syscall}: "
                    "runtimes drop a rule that repeats the default action."
                )
            continue
        for comparisons in alternatives(rule):
            first = seen.setdefault(frozenset(comparisons), rule)
            if first.action != rule.action:
                yield (
                    f"Rules {first.number} and {rule.number} give {syscall} different actions for the same arguments, "
                    "so libseccomp may refuse the profile."
                )


def _calls_in_doubt(written: RuleFilter, other: RuleFilter, abi: Abi) -> list[Read]:
    """Those that the two readings may answer differently."""
    if other.reading.has_enosys_stub:  # it only trades one denial for another, which is all one to io_uring
        return [read for read in reads_of(abi) if other.is_stubbed(abi, read[0])]

    def basis(filter: RuleFilter, name: str) -> object:
        return filter.default, [(rule, filter.value_of(rule.action)) for rule in filter.effective_rules(name)]

    named = written.rules.keys() | other.rules.keys()
    reads = [*reads_of(abi), *((name, None) for name in ("io_uring_setup", *ring.BYPASSES) if name in named)]
    if other.reading.may_merge_wrongly:
        differing = {name for name in dict(reads) if not merges_rightly(written.effective_rules(name))}
    else:
        differing = {name for name in dict(reads) if basis(written, name) != basis(other, name)}
    return [read for read in reads if read[0] in differing]


def _differences(chain: Sequence[Profile], family: Sequence[Abi], written: RuleFilter) -> Iterator[str]:
    for cause, reading in other_readings(chain).items():
        other = RuleFilter(chain, family, reading)
        changed: dict[tuple[str, str], dict[str, None]] = {}
        for abi in written.abis:
            for name, clock in _calls_in_doubt(written, other, abi):
                before, after = (_spell(each.outcomes(abi, name, clock)) for each in (written, other))
                if before != after:
                    changed.setdefault((after, before), {})[name] = None
        for (after, before), names in changed.items():
            yield f"{cause}. In that case the action for {', '.join(names)} is {after}, not {before}."


def _spell(outcomes: filters.Outcomes) -> str:
    return " or ".join(sorted(set(map(filters.spell, outcomes))))


def _first_few(warnings: Iterator[str]) -> list[str]:
    every = list(dict.fromkeys(warnings))
    if len(every) > _MOST_OF_A_KIND:
        return [*every[:_MOST_OF_A_KIND], f"{len(every) - _MOST_OF_A_KIND:,} similar warnings were left out."]
    return every


def warnings_of(chain: Sequence[Profile], family: Sequence[Abi], speller: Speller) -> list[str]:
    profile, filter = chain[0], RuleFilter(chain, family)
    judged = {name for abi in family for name, _ in reads_of(abi)} | {"io_uring_setup", *ring.BYPASSES}
    warnings = [*profile.notes, *_unknown_names(profile, speller)]
    warnings += _first_few(_mistaken_arches(profile, family, judged))
    if profile.architectures and not {family[0].in_profile, "SCMP_ARCH_NATIVE"} & set(profile.architectures):
        warnings.append(
            f"The profile does not list {family[0].in_profile}, but runtimes always add the native architecture."
        )
    if filter.default == filters.NOTIFY:
        warnings.append("runc refuses SCMP_ACT_NOTIFY as the default action.")
    if len(chain) == 1:  # a base's rules have numbers of their own
        warnings += _first_few(warning for name in sorted(judged) for warning in _overridden(filter, name))
    return warnings + list(_differences(chain, family, filter))
