"""The ways in which runtimes may read one profile, and the filter that stands for all of them."""

import itertools
from collections.abc import Sequence

from vdsoscope.commands.audit.seccomp.filters import Abi, Outcomes
from vdsoscope.commands.audit.seccomp.profile import Profile
from vdsoscope.commands.audit.seccomp.rules import CRUNS_COMPARISONS, Reading, RuleFilter

WRONG_MERGE = Reading(may_merge_wrongly=True)
ENOSYS_STUB = Reading(has_enosys_stub=True)


def _departures(chain: Sequence[Profile]) -> dict[str, Reading]:
    """Each sets one field, and is listed only if these profiles have something that it applies to."""
    rules = [rule for profile in chain for rule in profile.rules]
    actions = [chain[0].default, *(rule.action for rule in rules)]
    found = {}
    if any(action.by_name != action.by_number for action in actions):
        found["Docker ignores errno names"] = Reading(ignores_errno_names=True)
    if any(rule.includes.min_kernel or rule.excludes.min_kernel for rule in rules):
        found["Podman ignores minKernel"] = Reading(ignores_min_kernel=True)
    if any(len(rule.comparisons) > CRUNS_COMPARISONS for rule in rules):
        found[f"crun reads only the first {CRUNS_COMPARISONS} args of a rule"] = Reading(cuts_comparisons=True)
    if chain[0].is_embedded:  # it is on its way to a Kubernetes node
        found["containerd ignores name, includes and excludes"] = Reading(ignores_docker_keys=True)
    if len(chain) > 1:
        found["The Security Profiles Operator may put the base profile's rules first"] = Reading(base_comes_first=True)
        found["The Security Profiles Operator may let an allow rule override every denial"] = Reading(
            milder_rule_wins=True
        )
    return found


def other_readings(chain: Sequence[Profile]) -> dict[str, Reading]:
    """Each differs from the written one on one point, which its key names."""
    return {
        "libseccomp can wrongly merge rules that test the arguments of the same syscall": WRONG_MERGE,
        **_departures(chain),
        "runc, unlike crun, returns ENOSYS for syscalls newer than any that the profile names": ENOSYS_STUB,
    }


class AnyRuntime:
    """A call may meet whatever any combination of readings gives it, so a gate takes the worst of them.

    runc's stub is left out. It only turns another denial into ENOSYS, which is never worse.
    """

    def __init__(self, chain: Sequence[Profile], family: Sequence[Abi]) -> None:
        choices = [(Reading(), departure) for departure in _departures(chain).values()]
        readings = [Reading(*map(any, zip(WRONG_MERGE, *each, strict=True))) for each in itertools.product(*choices)]
        self.filters = [RuleFilter(chain, family, reading) for reading in readings]
        self.abis = self.filters[0].abis

    def outcomes(self, abi: Abi, syscall: str, first_argument: int | None = None) -> Outcomes:
        return frozenset().union(*(filter.outcomes(abi, syscall, first_argument) for filter in self.filters))
