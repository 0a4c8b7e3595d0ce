"""One filter of seccompiler's JSON, which Firecracker and other users of rust-vmm write."""

from collections.abc import Sequence
from typing import Any

from vdsoscope.commands.audit.seccomp import filters
from vdsoscope.commands.audit.seccomp.documents import AmbiguousObject
from vdsoscope.commands.audit.seccomp.filters import Abi
from vdsoscope.commands.audit.seccomp.formats.cases import ALL_BITS, Case, CaseFilter, Test, abi_of, abis_that_run
from vdsoscope.commands.audit.seccomp.formats.common import Reader
from vdsoscope.commands.audit.seccomp.subjects import Subject, title_of
from vdsoscope.errors import InputError

_DEFAULT_KEYS = ("mismatch_action", "default_action")
_MATCH_KEYS = ("match_action", "filter_action")
_ACTIONS = {
    "allow": filters.ALLOW,
    "log": filters.LOG,
    "trap": filters.TRAP,
    "kill_thread": filters.KILL_THREAD,
    "kill_process": filters.KILL_PROCESS,
}
_ACTIONS_WITH_NUMBER = {"errno": filters.ERRNO, "trace": filters.TRACE}
_OPERATORS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_WIDTHS = {"dword": 2**32 - 1, "qword": ALL_BITS}


def _count_keys(content: object) -> int:
    """How many of a filter's three keys it has."""
    if not isinstance(content, dict):
        return 0
    has_rules = isinstance(content.get("filter"), list)
    return has_rules + sum(any(key in content for key in keys) for keys in (_DEFAULT_KEYS, _MATCH_KEYS))


def is_filter(content: object) -> bool:
    """Any two of its three keys, so that one with a misspelt key is refused and not passed over."""
    return _count_keys(content) >= 2


def unfinished_threads(threads: dict[Any, Any]) -> list[Any]:
    """The names of those that have just one of the keys. That is sign enough beside a filter."""
    if not any(map(is_filter, threads.values())):
        return []
    return [name for name, content in threads.items() if _count_keys(content) == 1]


def _is_number(value: object, most: int) -> bool:
    return type(value) is int and 0 <= value <= most


class _FilterReader(Reader):
    def malformed(self, where: str, remedy: str) -> InputError:
        return InputError(f"{where} of {self.label} is not valid for seccompiler", remedy)

    def fields(self, content: object, where: str, keys: Sequence[str]) -> dict[Any, Any]:
        if not isinstance(content, dict):
            raise self.malformed(where, "Write it as {...}.")
        if isinstance(content, AmbiguousObject) and content.repeated_keys:
            raise self.malformed(where, "Give each key once.")
        for key in content:
            if key not in (*keys, "comment"):
                self.warn(f"Firecracker ignores '{str(key)[:60]}' in {where}, and rust-vmm's seccompiler refuses it.")
        return content

    def action(self, content: dict[Any, Any], keys: Sequence[str]) -> int:
        match [content[key] for key in keys if key in content]:
            case [str(word)] if word in _ACTIONS:
                return _ACTIONS[word]
            case [dict(entry)] if len(entry) == 1:
                [(word, number)] = entry.items()
                if word in _ACTIONS_WITH_NUMBER and _is_number(number, 2**32 - 1):
                    return int(_ACTIONS_WITH_NUMBER[word] | number & filters.DATA_MASK)
        choices = f'{", ".join(_ACTIONS)}, {{"errno": N}} or {{"trace": N}}'
        raise self.malformed(f"the {' or '.join(keys)}", f"Give it once, as {choices}.")

    def test(self, content: object, where: str) -> Test:
        match self.fields(content, where, ("index", "type", "op", "val")):
            case {"index": index, "type": str(width), "op": operator, "val": value} if (
                _is_number(index, 5) and width in _WIDTHS and _is_number(value, ALL_BITS)
            ):
                if isinstance(operator, str) and operator in _OPERATORS:
                    return Test(index, _OPERATORS[operator], value, _WIDTHS[width])
                if isinstance(operator, dict) and _is_number(operator.get("masked_eq"), ALL_BITS):
                    return Test(index, "==", value, _WIDTHS[width] & operator["masked_eq"])
        raise self.malformed(where, 'Write it like {"index": 0, "type": "dword", "op": "eq", "val": 1}.')

    def cases(self, rules: object, action: int) -> dict[str, list[Case]]:
        if not isinstance(rules, list):
            raise self.malformed("the list of rules", 'Write "filter": [...].')
        found: dict[str, list[Case]] = {}
        for number, content in enumerate(rules, 1):
            rule = self.fields(content, f"rule {number}", ("syscall", "args"))
            name, arguments = rule.get("syscall"), rule.get("args")
            if not isinstance(name, str) or not isinstance(arguments, list | None):
                raise self.malformed(f"rule {number}", 'Write it like {"syscall": "read"}, with any "args" in a list.')
            self.count_entries(1 + len(arguments or ()))
            tests = tuple(self.test(each, f"an argument of rule {number}") for each in arguments or ())
            found.setdefault(name, []).append(Case(tests, action))
        return found


def read(source: str, name: str | None, content: dict[Any, Any], family: Sequence[Abi]) -> Subject:
    reader = _FilterReader(title_of(source, name))
    reader.fields(content, "the top level", (*_DEFAULT_KEYS, *_MATCH_KEYS, "filter"))
    default, action = reader.action(content, _DEFAULT_KEYS), reader.action(content, _MATCH_KEYS)
    cases = reader.cases(content.get("filter"), action)
    narrow = {syscall: [case for case in each if case.tests] or each for syscall, each in cases.items()}
    for syscall in cases:
        if narrow[syscall] != cases[syscall]:
            reader.warn(
                f"{syscall[:60]} has rules both with and without args. "
                "rust-vmm's seccompiler keeps only the former, and Firecracker's only the latter."
            )
    abi = abi_of(cases, family, reader)

    def advice(names: Sequence[str]) -> str:
        if not filters.allows(action):
            step = f'Take the rules for {", ".join(names)} out of its "filter"'
            return f"{step}." if filters.allows(default) else f"{step}, and make one of its two actions allow."
        rules = ", ".join(f'{{"syscall": "{each}"}}' for each in names)
        return f'Add {rules} to its "filter", and remove any other rules for the same syscalls.'

    filter = CaseFilter([cases, narrow], frozenset([default]))
    return Subject(source, name, "seccompiler", filter, abis_that_run(abi, default), reader.warnings, advise=advice)
