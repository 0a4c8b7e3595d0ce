"""A minijail policy, as ChromeOS, Android and crosvm write it.

It has two compilers. libminijail's takes one plain line for each syscall. compile_seccomp_policy also takes braces,
named actions and several lines for a syscall, and reads `TEST; return ERRNO` the other way round.
"""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vdsoscope.calls import CLOCKS
from vdsoscope.commands.audit.seccomp import filters
from vdsoscope.commands.audit.seccomp.filters import Abi
from vdsoscope.commands.audit.seccomp.formats.cases import ALL_BITS, Case, CaseFilter, Test, abi_of, abis_that_run
from vdsoscope.commands.audit.seccomp.formats.common import Reader, errno_number
from vdsoscope.commands.audit.seccomp.pitfalls import known_names
from vdsoscope.commands.audit.seccomp.subjects import Subject, title_of

_MOST_DEPTH = 10  # of includes
_ACTIONS = {
    "1": filters.ALLOW,
    "allow": filters.ALLOW,
    "log": filters.LOG,
    "kill": filters.KILL_PROCESS,
    "kill-process": filters.KILL_PROCESS,
    "kill-thread": filters.KILL_THREAD,
    "trap": filters.TRAP,
    "trace": filters.TRACE,
    "user-notify": filters.NOTIFY,
}
_ARCH_NAMES = {"aarch64": "arm64", "i386": "x86"}
_CONSTANTS = {name: number for number, name in CLOCKS.items()}
_DIRECTIVE = re.compile(r"@(include|frequency|default|denylist)\b\s*(.*)")
_START = re.compile(r"\{?\s*(\w+)[^:]{0,1000}:[\s{]*(1\s*(#|$)|arg[0-5]|return\s|allow\b|kill\b|trap\b)")
_SYSCALL = re.compile(r"(\w+)(?:\[arch=([\w,]+)\])?")
_TEST = re.compile(r"arg([0-5])\s*(==|!=|<=|>=|<|>|&|in\b)([\w\s|~()-]+)")


class _NotUnderstood(Exception):
    pass


class _Choice(NamedTuple):
    """`TEST && TEST || TEST; ACTION`, where either half may be left out."""

    alternatives: list[tuple[Test, ...]]
    action: int | None


class _Statement(NamedTuple):
    syscall: str
    arches: list[str]  # none for all
    choices: list[_Choice]


def is_policy(first_line: str) -> bool:
    start = _START.match(first_line)
    return bool(_DIRECTIVE.match(first_line) or (start and start[1] in known_names()))


def _number(word: str) -> int | None:
    if re.fullmatch("0[0-7]{1,22}", word):
        return int(word, 8)
    return int(word, 0) if re.fullmatch("-?(0|[1-9][0-9]{0,19}|0[xX][0-9a-fA-F]{1,16})", word) else None


def _value(text: str) -> int | None:
    """Of the named constants only the clocks are known, since no other changes a verdict."""
    value = 0
    for term in map(str.strip, text.split("|")):
        word = term.removeprefix("~")
        number = _CONSTANTS.get(word, _number(word))
        if number is None:
            return None
        value |= number if word == term else ~number
    return value & ALL_BITS


def _action(text: str) -> int:
    match text.split():
        case [word] if word in _ACTIONS:
            return _ACTIONS[word]
        case ["return"]:
            return filters.KILL_PROCESS
        case ["return", word]:
            number = errno_number(word) if word.startswith("E") else _number(word)
            if number is not None:
                return filters.ERRNO | number & filters.DATA_MASK
    raise _NotUnderstood


def _test(text: str) -> Test:
    if not (found := _TEST.fullmatch(text.strip())):
        raise _NotUnderstood
    return Test(int(found[1]), found[2], _value(found[3]))


def _choice(text: str) -> _Choice:
    if not text.lstrip().startswith("arg"):
        return _Choice([()], _action(text))
    expression, has_action, action = text.partition(";")
    alternatives = [tuple(map(_test, each.split("&&"))) for each in expression.split("||")]
    return _Choice(alternatives, _action(action) if has_action else None)


def _items(text: str) -> list[str]:
    """Those in braces, or else the one. A comma inside `[arch=…]` parts nothing."""
    text = text.strip()
    if not (text.startswith("{") and text.endswith("}")):
        return [text]
    return re.split(r",(?![\w,\s]{0,100}\])", text[1:-1])


def _joined(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Each statement and the number of its last line, without comments."""
    parts = []
    for number, line in enumerate([*lines, ""], 1):
        code = line.partition("#")[0].strip()
        parts.append(code.removesuffix("\\"))
        if not code.endswith("\\"):
            if statement := " ".join(parts).strip():
                yield number, statement
            parts = []


class _PolicyReader(Reader):
    def __init__(self, label: str) -> None:
        super().__init__(label)
        self.statements: list[_Statement] = []
        self.default = filters.KILL_PROCESS
        self.suits_libminijail = True

    def read(self, text: str, path: str | None, parents: tuple[str, ...] = ()) -> None:
        for number, line in _joined(self.lines_of(text)):
            self.count_entries(1 + line.count("arg") + line.count(","))
            try:
                if directive := _DIRECTIVE.fullmatch(line):
                    self._follow(directive[1], directive[2], path, parents)
                else:
                    self._add(line)
            except _NotUnderstood:
                self.add_gap(
                    f"line {number}{f' of {path}' if parents else ''} is not understood",
                    "Write it as 'SYSCALL: RULE', with no group of syscalls, or audit the compiled filter.",
                )

    def _follow(self, directive: str, value: str, path: str | None, parents: tuple[str, ...]) -> None:
        if directive == "include":
            self._include(value, path, parents)
        elif directive != "frequency":  # which only orders the compiled program
            self.default = filters.ALLOW if directive == "denylist" else _action(value)
            self.suits_libminijail = False

    def _include(self, target: str, path: str | None, parents: tuple[str, ...]) -> None:
        if path is None and not os.path.isabs(target):
            self.add_gap(
                f"it includes {target[:200]}, but has no folder in which to look for that file",
                "Give the policy as a file.",
            )
            return
        folder = os.path.dirname(path or "")
        included, beside = os.path.join(folder, target), os.path.join(folder, os.path.basename(target))
        if path and not os.path.exists(included) and os.path.isfile(beside):
            self.warn(f"The policy includes {target[:200]}, which is missing, so {beside} was read in its place.")
            included = beside
        included = os.path.normpath(included)
        if included in parents or len(parents) >= _MOST_DEPTH:
            self.add_gap(f"its includes form a cycle, or are more than {_MOST_DEPTH} deep", "Check each @include.")
        elif (text := self.text_at(included)) is not None:
            self.read(text, included, (*parents, included))

    def _add(self, line: str) -> None:
        syscalls, _, rule = line.partition(":")
        names, choices = _items(syscalls), list(map(_choice, _items(rule)))
        self.count_entries((len(names) - 1) * (len(choices) + rule.count("arg")))
        if "{" in line or "[" in line or rule.rpartition(";")[2].strip() in _ACTIONS.keys() - {"1"}:
            self.suits_libminijail = False
        for name in names:
            if not (found := _SYSCALL.fullmatch("".join(name.split()))) or found[1].isdigit():
                raise _NotUnderstood
            arches = found[2].split(",") if found[2] else []
            self.statements.append(_Statement(found[1].removeprefix("ARM_"), arches, choices))


def _as_compiled(statements: Sequence[_Statement]) -> dict[str, list[Case]]:
    """By compile_seccomp_policy: an action is for the calls that pass the test."""
    cases: dict[str, list[Case]] = {}
    for statement in statements:
        for choice in statement.choices:
            action = filters.ALLOW if choice.action is None else choice.action
            cases.setdefault(statement.syscall, []).extend(Case(tests, action) for tests in choice.alternatives)
    return cases


def _as_loaded(statements: Sequence[_Statement]) -> dict[str, list[Case]]:
    """By libminijail: an action is for the calls that fail the test, and a syscall's first line decides."""
    cases: dict[str, list[Case]] = {}
    for syscall, _, [choice] in statements:
        passing = [Case(tests, filters.ALLOW) for tests in choice.alternatives if tests]
        failing = Case((), filters.KILL_PROCESS if choice.action is None else choice.action)
        cases.setdefault(syscall, [*passing, failing])
    return cases


def _readings(reader: _PolicyReader, abi: Abi) -> list[dict[str, list[Case]]]:
    arch = _ARCH_NAMES.get(abi.name, abi.name)
    statements = [each for each in reader.statements if not each.arches or arch in each.arches]
    if not reader.suits_libminijail:
        return [_as_compiled(statements)]
    seen = set()
    for syscall, _, [choice] in statements:
        if syscall in seen:
            reader.warn(f"{syscall[:60]} has several lines. libminijail uses the first, or refuses the policy.")
        elif choice.action is not None and any(choice.alternatives):
            reader.warn(
                f"libminijail returns the error for {syscall[:60]} when its test fails, "
                "but compile_seccomp_policy does so when the test passes."
            )
        seen.add(syscall)
    return [_as_compiled(statements), _as_loaded(statements)]


def read(source: str, name: str | None, text: str, path: str | None, family: Sequence[Abi]) -> Subject:
    reader = _PolicyReader(title_of(source, name))
    reader.read(text, path)
    abi = abi_of({each.syscall for each in reader.statements if not each.arches}, family, reader)
    # What was not read may allow any syscall that the rest leaves to the default.
    otherwise = frozenset([reader.default, filters.ALLOW] if reader.gaps else [reader.default])
    filter = CaseFilter(_readings(reader, abi), otherwise)

    def advice(names: Sequence[str]) -> str:
        if filters.allows(reader.default):
            return f"Remove the lines for {', '.join(names)}."
        lines = ", ".join(f"'{each}: 1'" for each in names)
        return f"Add {lines}, and remove any other lines for the same syscalls."

    abis = abis_that_run(abi, reader.default)
    return Subject(source, name, "minijail", filter, abis, reader.warnings, reader.gaps, advise=advice)
