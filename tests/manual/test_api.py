"""docs/api.md has the whole public API, as the code has it."""

import dataclasses
import inspect
import re

import vdsoscope
from tests.support import ROOT

FUNCTIONS = {name for name in vdsoscope.__all__ if inspect.isfunction(getattr(vdsoscope, name))}
TYPES = set(vdsoscope.__all__) - FUNCTIONS


def reference():
    return (ROOT / "docs" / "api.md").read_text()


def signature_of(name):
    text = re.sub(r"\b(\w+\.)+(?=[A-Z])", "", str(inspect.signature(getattr(vdsoscope, name))))
    text = text.replace("Union[int, IO[Any], NoneType]", "int | IO[Any] | None")  # as Python before 3.14 prints it
    return name + text.replace("str | PathLike[str]", "StrPath").replace("'", '"')


def members_of(name):
    kind = getattr(vdsoscope, name)
    if issubclass(kind, Exception):
        return ["message", "remedy", "exit_status"]
    if name == "TraceLog":  # the first two are set on the instance
        return ["header", "end", "close"]
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return fields + [member for member in vars(kind) if member not in fields and not member.startswith("_")]


def test_each_function_has_its_signature():
    stubs = "".join(re.findall(r"^```pyi\n(.*?)^```", reference(), re.M | re.S))
    joined = re.sub(r"\n +", " ", stubs).replace("( ", "(").replace(",\n)", ")")
    assert sorted(joined.splitlines()) == sorted(map(signature_of, FUNCTIONS))


def test_each_function_is_described():
    assert set(re.findall(r"^\| `(\w+)` \| [^|]+ \|$", reference(), re.M)) == FUNCTIONS


def test_each_type_has_its_members():
    rows = re.findall(r"^\| `(\w+)` \| [^|]+ \|([^|\n]*)\|$", reference(), re.M)
    listed = {name: re.findall(r"`(\w+)`", members) for name, members in rows}
    assert listed == {name: members_of(name) for name in TYPES}
