"""What an OCI or Docker seccomp profile fails to block, and what it breaks when the clock falls back."""

import os
import re
from dataclasses import dataclass
from typing import Any

from vdsoscope.calls import FUNCTIONS
from vdsoscope.errors import InputError, UnavailableError
from vdsoscope.host.helpers import LIVE_ABIS, NATIVE_ABI
from vdsoscope.host.live import machine_vdso
from vdsoscope.jsonfile import read_json
from vdsoscope.values import StrPath

_REMEDY = "Give a Docker seccomp profile, or an OCI config.json with linux.seccomp."
_ALLOWING = ("ALLOW", "LOG")
_DECIDED_LATER = ("NOTIFY", "TRACE")
_DENYING = ("ERRNO", "KILL", "KILL_PROCESS", "KILL_THREAD", "TRAP")
_NEED_THE_COUNTER = ("clock_gettime", "clock_gettime64", "gettimeofday")
_NEVER_FALL_BACK = ("time", "getcpu")
_DOCKER_ARCHES = {"x86_64": {"amd64", "x86_64", "x86", "386"}, "aarch64": {"arm64", "aarch64"}}


@dataclass(frozen=True)
class SeccompAudit:
    """The syscalls that a seccomp profile denies in vain, and those whose denial breaks a fallback."""

    mode: str
    bypassed: tuple[str, ...]  # denied, and served by the vDSO all the same
    fallback_denied: tuple[str, ...]  # denied, and needed once the clocksource is slow
    other_fallbacks_denied: tuple[str, ...]  # denied, and needed for some arguments on any machine
    conditional: tuple[str, ...]  # of those above: denied only for some arguments, capabilities or by a supervisor


def _action(value: object, where: str) -> str:
    name = value.removeprefix("SCMP_ACT_") if isinstance(value, str) else ""
    if name not in (*_ALLOWING, *_DECIDED_LATER, *_DENYING):
        raise InputError(f"{where} has no known action", "Write one such as SCMP_ACT_ALLOW or SCMP_ACT_ERRNO.")
    return name


def _release(text: object) -> list[int]:
    return [int(part) for part in re.findall(r"\d{1,6}", str(text))[:2]]


def _applies(rule: dict[str, Any]) -> bool | None:
    """None: it depends on the arguments or on the container's capabilities."""
    depends = bool(rule.get("args"))
    for key, wanted in (("includes", True), ("excludes", False)):
        condition = rule.get(key) or {}
        arches = condition.get("arches")
        if arches and bool(_DOCKER_ARCHES.get(NATIVE_ABI, set()).intersection(arches)) != wanted:
            return False
        if (since := condition.get("minKernel")) and (_release(os.uname().release) >= _release(since)) != wanted:
            return False
        depends |= bool(condition.get("caps"))
    return None if depends else True


def _outcomes(profile: dict[str, Any], name: str) -> dict[str, set[str]]:
    """The actions that each of the vDSO's syscalls can meet."""
    default = _action(profile["defaultAction"], name)
    outcomes: dict[str, set[str]] = {function.syscall: set() for function in FUNCTIONS.values()}
    settled: set[str] = set()
    rules: Any = profile.get("syscalls") or []
    for n, rule in enumerate(rules if isinstance(rules, list) else [rules], 1):
        try:
            names = rule["names"] if rule.get("names") is not None else [rule["name"]]
            if not isinstance(names, list):
                raise TypeError
            action, applies = _action(rule.get("action"), f"rule {n} of {name}"), _applies(rule)
            # As in libseccomp, a rule that repeats the default is dropped, and the first without a condition stands.
            for syscall in outcomes.keys() & set(names) - settled if applies is not False and action != default else ():
                outcomes[syscall].add(action)
                settled.update([syscall] if applies else [])
        except (TypeError, KeyError, AttributeError):
            raise InputError(
                f"rule {n} of {name} is malformed", 'Write it as {"names": [...], "action": "..."}.'
            ) from None
    return {syscall: actions | (set() if syscall in settled else {default}) for syscall, actions in outcomes.items()}


def _served_here() -> set[str]:
    served = set()
    for abi in LIVE_ABIS:
        try:
            served |= set(machine_vdso(abi).by_short_name)
        except UnavailableError:
            return set(FUNCTIONS)  # the profile is meant for ordinary machines
    return served or set(FUNCTIONS)


def audit_seccomp(profile: StrPath) -> SeccompAudit:
    """The denied calls that the vDSO serves anyway, and the denied fallbacks."""
    name, content = os.fspath(profile), read_json(profile, _REMEDY)
    for key in ("linux", "seccomp"):
        content = content[key] if isinstance(content, dict) and key in content else content
    if not isinstance(content, dict) or "defaultAction" not in content:
        raise InputError(f"{name} holds no seccomp profile: there is no defaultAction", _REMEDY)
    outcomes = _outcomes(content, name)
    denied = sorted(syscall for syscall, actions in outcomes.items() if actions - set(_ALLOWING))
    served = _served_here()
    return SeccompAudit(
        "seccomp",
        tuple(syscall for syscall in denied if syscall in served),
        tuple(syscall for syscall in denied if syscall in _NEED_THE_COUNTER),
        tuple(
            syscall for syscall in denied if syscall in served and syscall not in _NEED_THE_COUNTER + _NEVER_FALL_BACK
        ),
        tuple(syscall for syscall in denied if outcomes[syscall] - set(_DENYING)),
    )
