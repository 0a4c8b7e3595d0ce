"""A profile's fields, read as the runtimes read them. What they all refuse is bad input here too."""

import errno
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vdsoscope.commands.audit.seccomp import filters
from vdsoscope.commands.audit.seccomp.documents import REMEDY, AmbiguousObject
from vdsoscope.errors import InputError
from vdsoscope.gates import Gap
from vdsoscope.values import suggest

DOCKER, OCI, KUBERNETES = "docker", "oci", "kubernetes"
MOST_RULES = 4096  # each takes at least one of the kernel's 4,096 instructions
_MOST_NOTES = 20
_ARGUMENT_COUNT = 6
_ACTIONS = {
    "SCMP_ACT_ALLOW": filters.ALLOW,
    "SCMP_ACT_LOG": filters.LOG,
    "SCMP_ACT_ERRNO": filters.ERRNO,
    "SCMP_ACT_KILL": filters.KILL_THREAD,
    "SCMP_ACT_KILL_THREAD": filters.KILL_THREAD,
    "SCMP_ACT_KILL_PROCESS": filters.KILL_PROCESS,
    "SCMP_ACT_TRAP": filters.TRAP,
    "SCMP_ACT_NOTIFY": filters.NOTIFY,
    "SCMP_ACT_TRACE": filters.TRACE,
}
_OPERATORS = [f"SCMP_CMP_{name}" for name in ("EQ", "NE", "LT", "LE", "GT", "GE", "MASKED_EQ")]
_ARCHITECTURES = [
    f"SCMP_ARCH_{name}"
    for family in (
        ("NATIVE", "X86", "X86_64", "X32", "ARM", "AARCH64", "PPC", "PPC64", "PPC64LE", "S390", "S390X"),
        ("MIPS", "MIPS64", "MIPS64N32", "MIPSEL", "MIPSEL64", "MIPSEL64N32"),
        ("PARISC", "PARISC64", "RISCV64", "LOONGARCH64", "M68K", "SH", "SHEB"),
    )
    for name in family
]
_OCI_KEYS = [
    "defaultAction",
    "defaultErrnoRet",
    "architectures",
    "syscalls",
    "flags",
    "listenerPath",
    "listenerMetadata",
]
_OCI_RULE_KEYS = ["names", "action", "errnoRet", "args", "comment"]
_PROFILE_KEYS = {
    DOCKER: [*_OCI_KEYS, "archMap", "defaultErrno"],
    OCI: _OCI_KEYS,
    KUBERNETES: [*_OCI_KEYS, "baseProfileName", "disabled"],
}
_RULE_KEYS = {
    DOCKER: [*_OCI_RULE_KEYS, "name", "errno", "includes", "excludes"],
    OCI: _OCI_RULE_KEYS,
    KUBERNETES: _OCI_RULE_KEYS,
}

Place = tuple[int | str, ...]  # a document's index, then the keys and indexes that lead to a value


class Action(NamedTuple):
    by_number: int  # with errnoRet
    by_name: int  # with `errno` in its place, which only Podman reads


class Comparison(NamedTuple):
    argument: int
    operator: str
    value: int
    value_two: int


class Condition(NamedTuple):
    arches: tuple[str, ...] = ()
    caps: tuple[str, ...] = ()
    min_kernel: tuple[int, ...] = ()


class Rule(NamedTuple):
    number: int  # from 1
    names: tuple[str, ...]
    action: Action
    comparisons: tuple[Comparison, ...]
    includes: Condition
    excludes: Condition
    has_single_name: bool  # in `name`, which is Docker's old form


@dataclass
class Profile:
    label: str  # for messages
    format: str
    place: Place
    name: str | None = None
    namespace: str | None = None
    base_name: str | None = None
    default: Action = Action(filters.ALLOW, filters.ALLOW)  # noqa: RUF009
    architectures: tuple[str, ...] = ()
    sub_architectures: dict[str, tuple[str, ...]] = field(default_factory=dict)
    rules: list[Rule] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    is_embedded: bool = False  # it is a part of some other document, such as a ConfigMap
    # The places of the strings whose text `place` is in, the outermost first. None stands for an encoding.
    holders: tuple[Place | None, ...] = ()


def kernel_version(text: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"[0-9]{1,6}", text)[:2])


class _Fields:
    """One object's values, each checked for its type. As in Go, a key's case is free, and null is no value."""

    def __init__(self, content: object, where: str, keys: list[str], profile: Profile) -> None:
        self.where = where
        if not isinstance(content, dict):
            raise InputError(f"{where} of {profile.label} is malformed: it is not an object", "Write it as {...}.")
        self.profile = profile
        self.values: dict[str, Any] = {}
        known = {key.lower(): key for key in keys}
        for key, value in content.items():
            if isinstance(key, str) and key.lower() in known:
                is_repeated = isinstance(content, AmbiguousObject) and key in content.repeated_keys
                self._take(key, known[key.lower()], value, is_repeated)
            elif value and isinstance(key, str) and not key.lower().startswith(("_", "$", "//", "x-", "comment")):
                self._note_ignored(key, keys)

    def _take(self, spelling: str, key: str, value: object, is_repeated: bool) -> None:
        if is_repeated or self.values.get(key, value) != value:
            self._add_gap(
                f"{self.where} has '{key}' more than once, and runtimes differ on which one they use", "Keep one."
            )
        elif spelling != key and self.profile.format != DOCKER:
            self._add_gap(f"{self.where} has '{spelling}', which only some runtimes read", f"Spell it '{key}'.")
        self.values[key] = value

    def _add_gap(self, reason: str, remedy: str) -> None:
        if len(self.profile.gaps) < _MOST_NOTES:
            self.profile.gaps.append(Gap(self.profile.label, reason, remedy))

    def _note_ignored(self, key: str, keys: list[str]) -> None:
        if len(self.profile.notes) >= _MOST_NOTES:
            return
        if self.profile.format != DOCKER and key in (*_PROFILE_KEYS[DOCKER], *_RULE_KEYS[DOCKER]):
            advice = "It has effect only in a profile that is given to Docker or Podman."
        else:
            advice = suggest(key, keys)
        self.profile.notes.append(f"Runtimes ignore '{key[:60]}' in {self.where}. {advice}")

    def malformed(self, problem: str, remedy: str) -> InputError:
        return InputError(f"{self.where} of {self.profile.label} {problem}", remedy)

    def text(self, key: str) -> str:
        value = self.values.get(key)
        if not isinstance(value, str | None):
            raise self.malformed(f"is malformed: {key} is not a string", "Put it in quotes.")
        return value or ""

    def number(self, key: str) -> int | None:
        value = self.values.get(key)
        if value is not None and (type(value) is not int or not 0 <= value < 2**64):
            raise self.malformed(
                f"is malformed: {key} is not an unsigned 64-bit number", "Write digits, without quotes."
            )
        return value

    def items(self, key: str) -> list[Any]:
        value = self.values.get(key)
        if not isinstance(value, list | None):
            raise self.malformed(f"is malformed: {key} is not a list", f'Write "{key}": [...].')
        return value or []

    def texts(self, key: str) -> tuple[str, ...]:
        if not all(isinstance(item, str) for item in self.items(key)):
            raise self.malformed(f"is malformed: {key} has an item that is not a string", "Put each in quotes.")
        return tuple(self.items(key))

    def check_known(self, word: str, noun: str, known: list[str]) -> str:
        if word not in known:
            found = f": '{word[:60]}'" if word else ""
            raise self.malformed(f"has no known {noun}{found}", suggest(word, known))
        return word


def _errno_named(fields: _Fields, key: str) -> int | None:
    name = fields.text(key)
    if re.fullmatch("[0-9]{1,10}", name):
        return int(name)
    if not name:
        return None
    known = [each for each in dir(errno) if each.startswith("E")]
    return int(getattr(errno, fields.check_known(name, "errno", known)))


def _action(fields: _Fields, key: str, number_key: str, name_key: str) -> Action:
    word = fields.check_known(fields.text(key), "action", list(_ACTIONS))
    action, number, named = _ACTIONS[word], fields.number(number_key), _errno_named(fields, name_key)
    if action not in (filters.ERRNO, filters.TRACE):
        if number is not None and len(fields.profile.notes) < _MOST_NOTES:
            fields.profile.notes.append(f"crun refuses the {number_key} of {word} in {fields.where}; runc ignores it.")
        return Action(action, action)
    if number is None:
        number = errno.EPERM  # a rule does not inherit defaultErrnoRet
    if named is None:
        named = number
    return Action(action | number & filters.DATA_MASK, action | named & filters.DATA_MASK)


def _comparison(content: object, rule: _Fields) -> Comparison:
    fields = _Fields(content, f"an argument of {rule.where}", ["index", "op", "value", "valueTwo"], rule.profile)
    index = fields.number("index") or 0
    if index >= _ARGUMENT_COUNT:
        raise fields.malformed(f"has the index {index}", "A syscall's arguments are 0 to 5.")
    operator = fields.check_known(fields.text("op"), "op", _OPERATORS).removeprefix("SCMP_CMP_")
    return Comparison(index, operator, fields.number("value") or 0, fields.number("valueTwo") or 0)


def _condition(rule: _Fields, key: str) -> Condition:
    if not rule.values.get(key):
        return Condition()
    fields = _Fields(rule.values[key], f"the {key} of {rule.where}", ["arches", "caps", "minKernel"], rule.profile)
    return Condition(fields.texts("arches"), fields.texts("caps"), kernel_version(fields.text("minKernel")))


def _rule(content: object, number: int, profile: Profile) -> Rule:
    fields = _Fields(content, f"rule {number}", _RULE_KEYS[profile.format], profile)
    names = fields.texts("names")
    if name := fields.text("name"):
        if names:
            raise fields.malformed("has both name and names, which Docker and Podman refuse", "Use only names.")
        names = (name,)
    return Rule(
        number,
        names,
        _action(fields, "action", "errnoRet", "errno"),
        tuple(_comparison(each, fields) for each in fields.items("args")),
        _condition(fields, "includes"),
        _condition(fields, "excludes"),
        has_single_name=bool(name),
    )


def _architectures(fields: _Fields, key: str) -> tuple[str, ...]:
    return tuple(fields.check_known(name, "architecture", _ARCHITECTURES) for name in fields.texts(key))


def read_profile(profile: Profile, content: object) -> Profile:
    """Fills in `profile`, which so far says only where it was found."""
    fields = _Fields(content, "the top level", _PROFILE_KEYS[profile.format], profile)
    if not fields.text("defaultAction"):
        raise InputError(f"{profile.label} holds no seccomp profile: there is no defaultAction", REMEDY)
    profile.default = _action(fields, "defaultAction", "defaultErrnoRet", "defaultErrno")
    profile.base_name = fields.text("baseProfileName") or None
    profile.architectures = _architectures(fields, "architectures")
    if profile.architectures and fields.items("archMap"):
        raise fields.malformed("has both architectures and archMap, which Docker and Podman refuse", "Keep one.")
    for each in fields.items("archMap"):
        entry = _Fields(each, "archMap", ["architecture", "subArchitectures"], profile)
        profile.sub_architectures.setdefault(entry.text("architecture"), entry.texts("subArchitectures"))
    if len(fields.items("syscalls")) > MOST_RULES:
        raise InputError(f"{profile.label} has more than {MOST_RULES:,} rules, which is the limit", "Merge some.")
    profile.rules = [_rule(each, number, profile) for number, each in enumerate(fields.items("syscalls"), 1)]
    return profile
