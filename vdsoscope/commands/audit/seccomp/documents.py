"""The JSON or YAML documents in a text, within limits."""

import json
import re
from collections.abc import Iterator
from typing import Any

from vdsoscope.errors import InputError
from vdsoscope.opening import decode

REMEDY = (
    "Give a Docker or Podman profile, an OCI config.json, Kubernetes manifests, a systemd unit, seccompiler's JSON, "
    "a minijail policy, a BPF program or pid:PID."
)
MOST_DEPTH = 100
MOST_VALUES = 250_000  # Docker's own profile has under 1,000
_BLANKS = re.compile(r"\s*")
_CONTROL = re.compile("[\x00-\x08\x0e-\x1f]")
_UNDECODED = re.compile("[\ud800-\udfff]")


class AmbiguousObject(dict[str, Any]):
    """A JSON object that gives some keys several values. It holds the last of each."""

    repeated_keys: set[str]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    plain = dict(pairs)
    if len(plain) == len(pairs):
        return plain
    ambiguous = AmbiguousObject(plain)
    ambiguous.repeated_keys = {key for key, value in pairs if value != plain[key]}
    return ambiguous


def text_of(raw: bytes) -> str | None:
    """The text of a file, or None if it is binary. Bytes that are not UTF-8 are kept for --fix to write back."""
    try:
        text = decode(raw, "surrogateescape")
    except UnicodeDecodeError:
        return None
    # The return instruction of a BPF program is a control character in every encoding.
    return None if _CONTROL.search(text) else text


def is_json(text: str) -> bool:
    """YAML can start with a brace too, but then has a bare key or a comment next, or has several documents."""
    if re.match(r"\s*\{\s*[A-Za-z#]", text) or re.search("^---", text, re.MULTILINE):
        return False
    return text.lstrip().startswith(("{", "[", "//", "/*"))


def after_blanks(text: str, at: int) -> int:
    blanks = _BLANKS.match(text, at)
    return blanks.end() if blanks else at


def _too_deep(name: str) -> InputError:
    return InputError(f"{name} is nested more than {MOST_DEPTH} deep, which is the limit", REMEDY)


def _too_many(name: str) -> InputError:
    return InputError(
        f"{name} holds more than {MOST_VALUES:,} values, with any aliases expanded, which is the limit",
        "Give the profiles in a file of their own.",
    )


def _check_limits(documents: list[Any], name: str) -> None:
    """A level at a time. An alias counts wherever it is used, so one that contains itself is too deep."""
    level, count = documents, 0
    for _ in range(MOST_DEPTH + 1):
        parents = [value for value in level if isinstance(value, dict | list)]
        count += sum(map(len, parents))
        if count > MOST_VALUES:
            raise _too_many(name)
        if not parents:
            return
        level = [child for value in parents for child in (value.values() if isinstance(value, dict) else value)]
    raise _too_deep(name)


def _load_json(text: str, name: str) -> list[Any]:
    documents: list[Any] = []
    at, decoder = after_blanks(text, 0), json.JSONDecoder(object_pairs_hook=_object)
    try:
        while at < len(text) and len(documents) <= MOST_VALUES:
            document, end = decoder.raw_decode(text, at)
            documents.append(document)
            at = after_blanks(text, end)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name} is not JSON: {error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}",
            "Correct the syntax. Runtimes do not accept comments or trailing commas.",
        ) from None
    except RecursionError:
        raise _too_deep(name) from None
    except ValueError:
        raise InputError(f"{name} holds a huge number", REMEDY) from None
    if len(documents) > MOST_VALUES:
        raise _too_many(name)
    return documents


def _yaml_loader() -> Any:
    import yaml

    return getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def _for_yaml(text: str) -> str:
    """Of the same length. YAML refuses what a legacy code page leaves in a comment."""
    return _UNDECODED.sub("\ufffd", text)


def yaml_events(text: str) -> Iterator[Any]:
    import yaml

    yield from yaml.parse(_for_yaml(text), _yaml_loader())


def _check_yaml_limits(text: str, name: str) -> None:
    """Before anything is built: libyaml recurses without a limit, and merge keys multiply."""
    import yaml

    count = 0
    sizes: dict[str | None, int] = {}
    unfinished: list[tuple[str | None, int]] = []  # an anchor, and the count at which it began
    for event in yaml_events(text):
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, began = unfinished.pop()
            sizes[anchor] = count - began
        elif isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, count))
            sizes[event.anchor] = MOST_VALUES  # an alias inside its own anchor never ends
            count += 1
        elif isinstance(event, yaml.AliasEvent):
            count += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            count += 1
        if len(unfinished) > MOST_DEPTH:
            raise _too_deep(name)
        if count > MOST_VALUES:
            raise _too_many(name)


def _load_yaml(text: str, name: str) -> list[Any]:
    import yaml

    try:
        _check_yaml_limits(text, name)
        return list(yaml.load_all(_for_yaml(text), _yaml_loader()))
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml's scanner reads ahead, and has a limit of its own
            raise _too_deep(name) from None
        mark = error.problem_mark
        place = f", at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        remedy = "If it is a Helm template, render it first." if "{{" in text else REMEDY
        raise InputError(f"{name} is not JSON or YAML: {error.problem}{place}", remedy) from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError, RecursionError):
        # PyYAML lets Python's own errors out for a date or a number that is none.
        raise InputError(f"{name} is not JSON or YAML: it has an invalid character or value", REMEDY) from None


def load(text: str, name: str) -> list[Any]:
    if not text.strip():
        raise InputError(f"{name} holds no seccomp profile: it is empty", REMEDY)
    documents = _load_json(text, name) if is_json(text) else _load_yaml(text, name)
    _check_limits(documents, name)
    return documents
