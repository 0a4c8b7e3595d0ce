"""What each release wrote, and how today's answers are held against it."""

import json
import re
from collections import defaultdict

import pytest

from tests.support import ROOT

RELEASES = sorted(path.parent for path in (ROOT / "fixtures" / "released").glob("*/commands.json"))
# For people to read, so the wording may change.
PROSE = {"note", "limits", "reason", "message", "remedy", "remark", "explanation"}
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def load(path):
    """A JSON file, or a JSON Lines log as its header, calls and last line."""
    return parse(path.name, path.read_text())


def parse(name, text):
    if not name.endswith(".jsonl"):
        return json.loads(text)
    header, *calls, last = map(json.loads, text.splitlines())
    return {"header": header, "calls": calls, "last": last}


def each_entry(file, section=None, where=lambda release, name, entry: True):
    """Run a test for each entry of that file in each release."""
    cases = []
    for release in RELEASES:
        entries = load(release / file)
        for name, entry in (entries.get(section, {}) if section else entries).items():
            if where(release, name, entry):
                cases.append(pytest.param(release, name, entry, id=f"{release.name}-{name}"))
    assert cases, f"no release has such an entry in {file}"
    return pytest.mark.parametrize(("release", "name", "entry"), cases)


def _is_text(value):
    """A sentence, or a list of at least one."""
    return isinstance(value, str) or (isinstance(value, list) and {*map(type, value)} == {str})


def changed_answers(then, now, path=""):
    """Where `now` says something else than `then` did. It may have more keys."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key not in now:
                yield f"{path}.{key} is gone"
            elif not (key in PROSE and _is_text(value) and _is_text(now[key]) and type(value) is type(now[key])):
                yield from changed_answers(value, now[key], f"{path}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for n, pair in enumerate(zip(then, now, strict=True)):
            yield from changed_answers(*pair, f"{path}[{n}]")
    elif (type(then), then) != (type(now), now):
        yield f"{path} was {then!r}, and is {now!r}"


def _type_of(value):
    if isinstance(value, str) and re.fullmatch("0x[0-9a-f]+", value):
        return "address"
    return "number" if type(value) in (int, float) else type(value).__name__


def _gather(value, path, found):
    """Every value but null, by its path. The outputs of a logged call have keys of its function's own."""
    if value is not None:
        found[path].append(value)
    if isinstance(value, list):
        for item in value:
            _gather(item, f"{path}[]", found)
    elif isinstance(value, dict):
        for key, item in value.items():
            of_function = f"({value['kind']} {value['function']})" if key == "value" and "function" in value else ""
            _gather(item, f"{path}.{key}{of_function}", found)
    return found


def changed_forms(then, now, may_be_empty):
    """Where a program that reads `then` would break on `now`, which may come from another machine.

    A path that held something must hold something still, unless it matches `may_be_empty`.
    """
    before, after = (_gather(each, "", defaultdict(list)) for each in (then, now))
    for path, old in before.items():
        new = after.get(path, [])
        if not new and not re.search(may_be_empty, path):
            yield f"{path} holds nothing"
        if other_types := set(map(_type_of, new)) - set(map(_type_of, old)):
            yield f"{path} was {_type_of(old[0])}, and is {other_types.pop()}"
        elif isinstance(old[0], dict):
            always = set.intersection(*map(set, old))
            yield from {f"{path}.{key} is gone" for each in new for key in always - set(each)}
