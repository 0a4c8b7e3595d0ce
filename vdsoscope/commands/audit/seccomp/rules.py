"""A profile as a filter: what an engine, a runtime and libseccomp make of its rules."""

import errno
import itertools
import operator
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vdsoscope.commands.audit.seccomp import filters
from vdsoscope.commands.audit.seccomp.filters import Abi, Outcomes
from vdsoscope.commands.audit.seccomp.profile import (
    KUBERNETES,
    Action,
    Comparison,
    Condition,
    Profile,
    Rule,
    kernel_version,
)
from vdsoscope.errors import InputError

MOST_BASES = 15  # as the Security Profiles Operator has it
CRUNS_COMPARISONS = 6  # of one rule; it ignores the rest
_MOST_CAPS_TRIED = 4  # in every combination; a rule that needs any other may or may not apply
_MOST_RULES_TRIED = 32  # of one syscall; with more, no combinations are tried
_COMPARE = {
    "EQ": operator.eq,
    "NE": operator.ne,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}


class Reading(NamedTuple):
    """The points on which runtimes differ. By default every field means what it says."""

    ignores_errno_names: bool = False  # Docker
    ignores_min_kernel: bool = False  # Podman and CRI-O
    ignores_docker_keys: bool = False  # containerd: name, includes and excludes
    has_enosys_stub: bool = False  # runc
    cuts_comparisons: bool = False  # crun
    # The Security Profiles Operator's union with a base has changed between its releases.
    base_comes_first: bool = False
    milder_rule_wins: bool = False
    may_merge_wrongly: bool = False  # libseccomp


AS_WRITTEN = Reading()


def possible_bases(profile: Profile, namespace: str | None, others: Sequence[Profile]) -> list[Profile]:
    """Those that its baseProfileName may mean, when it is used in this namespace."""
    if not profile.base_name:
        return []
    named = [other for other in others if other.format == KUBERNETES and other.name == profile.base_name]
    beside = [other for other in named if other.namespace == namespace]
    # A profile without a namespace is the cluster's, or goes wherever it is applied.
    return beside or [other for other in named if not other.namespace or not namespace]


def with_bases(profile: Profile, others: Sequence[Profile]) -> list[Profile]:
    """The profile, its base, the base's base and so on, as far as they were given."""
    chain = [profile]
    while bases := possible_bases(chain[-1], profile.namespace, others):
        if len(chain) > MOST_BASES:
            raise InputError(
                f"the base profiles of {profile.label} form a cycle, or are more than {MOST_BASES} deep",
                "Check each baseProfileName.",
            )
        chain.append(bases[0])
    return chain


def is_for_machine(rule: Rule, native: Abi, reading: Reading) -> bool:
    """Engines compare `arches` with the host's architecture, and then use the rule for every ABI."""
    includes, excludes = rule.includes, rule.excludes
    if native.in_go in excludes.arches or (includes.arches and native.in_go not in includes.arches):
        return False
    if reading.ignores_min_kernel or not (includes.min_kernel or excludes.min_kernel):
        return True
    kernel = kernel_version(os.uname().release)
    return kernel >= includes.min_kernel and not (excludes.min_kernel and kernel >= excludes.min_kernel)


def _all_of(answers: list[bool | None]) -> bool | None:
    """None is maybe."""
    if False in answers:
        return False
    return None if None in answers else True


def _suits_caps(rule: Rule, held: dict[str, bool]) -> bool | None:
    needed = [held.get(cap) for cap in rule.includes.caps]
    barred = [not held[cap] if cap in held else None for cap in rule.excludes.caps]
    return _all_of(needed + barred)


def _holds(comparison: Comparison, abi: Abi, first_argument: int | None) -> bool | None:
    width = (1 << abi.bits) - 1
    value = comparison.value & width
    if comparison.argument != 0 or first_argument is None:
        return None
    if comparison.operator == "MASKED_EQ":
        return first_argument & value == comparison.value_two & value
    return bool(_COMPARE[comparison.operator](first_argument, value))


def _is_void(comparison: Comparison, abi: Abi) -> bool:
    """libseccomp drops a comparison under an empty mask."""
    return comparison.operator == "MASKED_EQ" and comparison.value & (1 << abi.bits) - 1 == 0


def alternatives(rule: Rule) -> Iterator[tuple[Comparison, ...]]:
    """All comparisons must hold; but if two are of one argument, runtimes make each a rule of its own."""
    if len({each.argument for each in rule.comparisons}) == len(rule.comparisons):
        yield rule.comparisons
    else:
        yield from ((each,) for each in rule.comparisons)


def merges_rightly(rules: Sequence[Rule]) -> bool:
    """Whether libseccomp is known to keep the meaning of one syscall's tests when it merges them into a tree.

    It loses or widens some where they compare different arguments, and where a range has a bound past 32 bits.
    """
    tests = {frozenset(comparisons) for rule in rules for comparisons in alternatives(rule)}
    if len(tests) <= 1:
        return True
    compared = {frozenset(each.argument for each in test) for test in tests}
    if len(compared) > 1:
        return False
    comparisons = frozenset().union(*tests)
    if all(each.operator == "EQ" for each in comparisons):
        return True
    return all(len(test) == 1 for test in tests) and all(each.value < 2**32 for each in comparisons)


def _as_read(rule: Rule, reading: Reading) -> Rule:
    if reading.cuts_comparisons:
        rule = rule._replace(comparisons=rule.comparisons[:CRUNS_COMPARISONS])
    if reading.ignores_docker_keys:
        names = () if rule.has_single_name else rule.names
        rule = rule._replace(names=names, includes=Condition(), excludes=Condition())
    return rule


class RuleFilter:
    """The filter that `chain`, a profile and its bases, becomes on a machine of this family."""

    def __init__(self, chain: Sequence[Profile], family: Sequence[Abi], reading: Reading = AS_WRITTEN) -> None:
        profile, native = chain[0], family[0]
        self.reading = reading
        self.default = self.value_of(profile.default)
        listed = {*profile.architectures, *profile.sub_architectures.get(native.in_profile, ())}
        self.abis = [native, *(abi for abi in filters.every_abi(family)[1:] if abi.in_profile in listed)]
        rules = [_as_read(rule, reading) for each in reversed(chain) for rule in each.rules]
        rules = [rule for rule in rules if is_for_machine(rule, native, reading)]
        if len(chain) > 1 and not reading.base_comes_first:  # a union takes the milder rule
            rules.sort(key=lambda rule: not filters.allows(rule.action.by_number))
        self.rules: dict[str, list[Rule]] = {}
        for rule in rules:
            for name in dict.fromkeys(rule.names):
                self.rules.setdefault(name, []).append(rule)
        self._newest = {abi: max((abi.numbers.get(name, 0) for name in self.rules), default=0) for abi in self.abis}

    def value_of(self, action: Action) -> int:
        return action.by_number if self.reading.ignores_errno_names else action.by_name

    def effective_rules(self, syscall: str) -> list[Rule]:
        """Runtimes drop a rule that repeats the default, errno and all."""
        rules = self.rules.get(syscall, [])
        if self.reading.milder_rule_wins:
            rules = [rule for rule in rules if filters.may_allow(rule.action.by_number)] or rules
        return [rule for rule in rules if self.value_of(rule.action) != self.default]

    def is_stubbed(self, abi: Abi, syscall: str) -> bool:
        """Whether runc's stub answers before the profile is asked."""
        if filters.allows(self.default) or self.default & filters.ACTION_MASK == filters.TRACE:
            return False
        return abi.numbers[syscall] > self._newest[abi] > 0

    def _decide(self, rules: list[Rule], held: dict[str, bool], abi: Abi, first_argument: int | None) -> set[int]:
        """In libseccomp the first rule without comparisons overrides all others, before it or after."""
        possible: set[int] = set()
        applying = [(rule, suits) for rule in rules if (suits := _suits_caps(rule, held)) is not False]
        for rule, suits in applying:
            if any(all(_is_void(each, abi) for each in comparisons) for comparisons in alternatives(rule)):
                possible.add(self.value_of(rule.action))
                if suits:
                    return possible
        if self.reading.may_merge_wrongly and not merges_rightly([rule for rule, _ in applying]):
            return {self.default, *(self.value_of(rule.action) for rule, _ in applying)}
        is_settled = False
        for rule, suits in applying:
            for comparisons in alternatives(rule):
                tests = [_holds(each, abi, first_argument) for each in comparisons if not _is_void(each, abi)]
                matches = _all_of([suits, *tests])
                if matches is not False:
                    possible.add(self.value_of(rule.action))
                is_settled |= bool(matches)
        return possible if is_settled else possible | {self.default}

    def outcomes(self, abi: Abi, syscall: str, first_argument: int | None = None) -> Outcomes:
        if self.reading.has_enosys_stub and self.is_stubbed(abi, syscall):
            return frozenset([filters.ERRNO | errno.ENOSYS])
        rules = self.effective_rules(syscall)
        caps = sorted({cap for rule in rules for cap in rule.includes.caps + rule.excludes.caps})[:_MOST_CAPS_TRIED]
        if len(rules) > _MOST_RULES_TRIED:
            caps = []
        possible: set[int] = set()
        for choice in itertools.product((False, True), repeat=len(caps)):
            possible |= self._decide(rules, dict(zip(caps, choice, strict=True)), abi, first_argument)
        return frozenset(possible)
