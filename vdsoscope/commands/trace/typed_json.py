"""Turn JSON data into frozen dataclasses, checking it against their annotations."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from vdsoscope.values import Address

Result = TypeVar("Result")
_Convert = Callable[[Any], Any]
_UNIONS = (types.UnionType, typing.Union)
_SCALARS: frozenset[type] = frozenset((int, bool, str, types.NoneType))
_WORDS = {int: "a whole number", bool: "true or false", str: "a string", list: "a list", dict: "an object"}


class Misfit(Exception):
    """Data that is not of the type that was asked for. `str()` says where and how."""

    def __init__(self, fault: str) -> None:
        super().__init__(fault)
        self.fault = fault
        self.keys: list[str] = []  # outermost first

    def __str__(self) -> str:
        return f"'{'.'.join(self.keys)}' {self.fault}" if self.keys else f"it {self.fault}"


def _exactly(kind: type, value: Any) -> Any:
    if type(value) is not kind:  # isinstance would take true for a number
        raise Misfit(f"is not {_WORDS[kind]}")
    return value


def _address(value: Any) -> Address:
    try:
        return Address(_exactly(str, value), 16)
    except ValueError:
        raise Misfit("is not an address") from None


def _optional(convert: _Convert) -> _Convert:
    return lambda value: None if value is None else convert(value)


def _tuple(convert: _Convert) -> _Convert:
    return lambda value: tuple(map(convert, _exactly(list, value)))


def _converter(annotation: Any) -> _Convert:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in _UNIONS:
        (kind,) = set(arguments) - {types.NoneType}
        return _optional(_converter(kind))
    if origin is tuple:
        return _tuple(_converter(arguments[0]))
    if origin is typing.Literal:  # such lists may grow
        return _converter(type(arguments[0]))
    if annotation is Address:
        return _address
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return functools.partial(from_json, annotation)
    return functools.partial(_exactly, origin or annotation)


def _unchanged_types(annotation: Any) -> frozenset[type]:
    """Those whose values fit as they are. Nearly all of a log's do, and a call for each would take most of its time."""
    if typing.get_origin(annotation) in _UNIONS:
        return _SCALARS.intersection(typing.get_args(annotation))
    return _SCALARS.intersection([annotation])


class _Field(NamedTuple):
    name: str
    unchanged_types: frozenset[type]
    convert: _Convert
    is_required: bool


@functools.cache
def _fields(kind: Any) -> list[_Field]:
    annotations = typing.get_type_hints(kind)
    fields = []
    for field in dataclasses.fields(kind):
        annotation = annotations[field.name]
        is_required = field.default is dataclasses.MISSING
        fields.append(_Field(field.name, _unchanged_types(annotation), _converter(annotation), is_required))
    return fields


def from_json(kind: type[Result], data: Any) -> Result:
    """Keys that are no field of `kind` are passed over, and fields with a default may be missing."""
    _exactly(dict, data)
    values = {}
    for name, unchanged_types, convert, is_required in _fields(typing.cast(Any, kind)):
        try:
            if name in data:
                value = data[name]
                values[name] = value if type(value) in unchanged_types else convert(value)
            elif is_required:
                raise Misfit("is missing")
        except Misfit as misfit:
            misfit.keys.insert(0, name)
            raise
    return kind(**values)
