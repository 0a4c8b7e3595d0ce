"""Write the views of the protocol that nobody keeps by hand.

C gets the table of functions from vdsoscope/calls.py. Python and assembly get the enums and structs of this folder's
headers, as the compiler has laid them out: they are read from its debug information, so nothing has to run.
"""

import runpy
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from elftools.dwarf.die import DIE
from elftools.elf.elffile import ELFFile

from vdsoscope.calls import CLOCKS, FINE_CLOCKS, FUNCTIONS

_NOTICE = "Written by native/protocol/generate.py. Do not edit."
_DW_ATE_BOOLEAN, _DW_ATE_SIGNED, _DW_ATE_SIGNED_CHAR = 2, 5, 6


class Member(NamedTuple):
    name: str
    offset: int
    type: DIE


def function_table() -> str:
    names = ", ".join(f"FUNCTION_{name.upper()}" for name in FUNCTIONS)
    rows, clock_functions = [], 0
    for function in FUNCTIONS.values():
        traits = {
            "argument_count": len(function.arguments),
            "takes_clock": function.takes_clock,
            "has_wide_timespec": "timespec64" in function.arguments,
            "returns_long": function.result == "long",
            "clock_functions_before": clock_functions,
        }
        rows.append("{" + ", ".join(f".{field} = {value:d}" for field, value in traits.items()) + "}")
        clock_functions += function.takes_clock
    clocks = ", ".join(f"ID_OF_{name} = {number}" for number, name in CLOCKS.items())
    return (
        f"/* {_NOTICE} */\n"
        f"enum function {{ {names} }};\n"
        f"enum {{ FUNCTION_COUNT = {len(FUNCTIONS)}, CLOCK_FUNCTION_COUNT = {clock_functions} }};\n"
        f"enum {{ {clocks} }};\n"
        f"enum {{ FINE_CLOCK_BITS = {sum(1 << clock for clock in FINE_CLOCKS)} }};\n"
        f"#define FUNCTION_TRAITS {', '.join(rows)}\n"
    )


def declarations(compiler: Sequence[str], header: Path, scratch: Path) -> list[DIE]:
    """The enums and structs that `header` declares or includes."""
    compiled = scratch / f"{header.stem}.o"
    options = ["-ffreestanding", "-gdwarf-4", "-fno-eliminate-unused-debug-types", "-c", "-x", "c"]
    subprocess.run([*compiler, *options, header, "-o", compiled], check=True)
    with compiled.open("rb") as file:
        (unit,) = ELFFile(file).get_dwarf_info().iter_CUs()
    wanted = ("DW_TAG_enumeration_type", "DW_TAG_structure_type")
    return [die for die in unit.get_top_DIE().iter_children() if die.tag in wanted]


def _number(die: DIE, attribute: str) -> int:
    return int(die.attributes[f"DW_AT_{attribute}"].value)


def _name(die: DIE) -> str:
    name = die.attributes.get("DW_AT_name")
    return str(name.value.decode()) if name else ""


def _type_of(die: DIE) -> DIE:
    found = die.get_DIE_from_attribute("DW_AT_type")
    return _type_of(found) if found.tag == "DW_TAG_typedef" else found


def _members(struct: DIE) -> list[Member]:
    members = (die for die in struct.iter_children() if die.tag == "DW_TAG_member")  # clang nests types here too
    return [Member(_name(die), _number(die, "data_member_location"), _type_of(die)) for die in members]


def _enumerators(enum: DIE) -> Iterator[tuple[str, int]]:
    for die in enum.iter_children():
        yield _name(die), _number(die, "const_value")


def assembly_view(declared: list[DIE]) -> str:
    """Every enumerator, SIZE_OF_STRUCT, and STRUCT__MEMBER for an offset."""
    symbols: list[tuple[str, int]] = []
    for die in declared:
        if die.tag == "DW_TAG_enumeration_type":
            symbols += _enumerators(die)
        elif name := _name(die).upper():
            symbols.append((f"SIZE_OF_{name}", _number(die, "byte_size")))
            symbols += [(f"{name}__{member.name.upper()}", member.offset) for member in _members(die) if member.name]
    return f"/* {_NOTICE} */\n" + "".join(f"#define {name} {value}\n" for name, value in symbols)


def _class_name(die: DIE) -> str:
    return _name(die).title().replace("_", "")


def _python_type(die: DIE) -> tuple[str, str]:
    """As ctypes builds it, and as Python reads it."""
    if die.tag == "DW_TAG_structure_type":
        return _class_name(die), _class_name(die)
    if die.tag == "DW_TAG_array_type":
        (bounds,) = die.iter_children()
        length = _number(bounds, "count") if "DW_AT_count" in bounds.attributes else _number(bounds, "upper_bound") + 1
        element = _python_type(_type_of(die))[0]
        return f"{element} * {length}", f'"ctypes.Array[{element}]"'
    if _number(die, "encoding") == _DW_ATE_BOOLEAN:
        return "ctypes.c_bool", "bool"
    sign = "" if _number(die, "encoding") in (_DW_ATE_SIGNED, _DW_ATE_SIGNED_CHAR) else "u"
    return f"ctypes.c_{sign}int{8 * _number(die, 'byte_size')}", "int"


def _python_enum(enum: DIE) -> str:
    if not _name(enum):
        return "".join(f"{name} = {value}\n" for name, value in _enumerators(enum))
    prefix = _name(enum).upper().removesuffix("_FLAG") + "_"
    values = "".join(f"    {name.removeprefix(prefix)} = {value}\n" for name, value in _enumerators(enum))
    return f"class {_class_name(enum)}(enum.IntEnum):\n{values}"


def _python_struct(struct: DIE) -> str:
    """With a check of its layout, which fails the build if ctypes would place a member elsewhere."""
    name, members = _class_name(struct), _members(struct)
    types = {member.name: _python_type(member.type) for member in members}
    annotations = "".join(f"    {field}: {read_as}\n" for field, (_, read_as) in types.items())
    fields = "".join(f'("{field}", {built_as}), ' for field, (built_as, _) in types.items())
    offsets = [member.offset for member in members]
    return (
        f"class {name}(ctypes.Structure):\n{annotations}    __slots__ = ()\n    _fields_ = ({fields})\n"
        f"_check({name}, {_number(struct, 'byte_size')}, {offsets})\n"
    )


_PYTHON_PRELUDE = f'''"""{_NOTICE}"""
import ctypes
import enum
def _check(struct: type[ctypes.Structure], size: int, offsets: list[int]) -> None:
    assert ctypes.sizeof(struct) == size, struct
    assert [getattr(struct, field[0]).offset for field in struct._fields_] == offsets, struct
'''


def _types_within(die: DIE) -> Iterator[DIE]:
    """Innermost first, and itself last."""
    if die.tag == "DW_TAG_array_type":
        yield from _types_within(_type_of(die))
    elif die.tag == "DW_TAG_structure_type":
        for member in _members(die):
            yield from _types_within(member.type)
    yield die


def _structs_for_python(declared: list[DIE]) -> Iterator[DIE]:
    """Each after those that it holds. One with a union in it stays between the hook and the tracer."""
    for die in declared:
        within = list(_types_within(die))
        if not any(each.tag == "DW_TAG_union_type" for each in within):
            yield from (each for each in within if each.tag == "DW_TAG_structure_type")


def python_view(declared: list[DIE]) -> str:
    enums = [_python_enum(die) for die in declared if die.tag == "DW_TAG_enumeration_type"]
    structs = _structs_for_python(declared)
    return _PYTHON_PRELUDE + "".join([*enums, *dict.fromkeys(map(_python_struct, structs))])


def write_views(compiler: Sequence[str], includes: Path, module: Path) -> None:
    """C and assembly find theirs in the folder `includes`, which `compiler` must search. Python's is `module`,
    with probe_protocol.py beside it."""
    headers = Path(__file__).parent
    (includes / "function_table.h").write_text(function_table())
    (includes / "assembly_view.h").write_text(assembly_view(declarations(compiler, headers / "arena.h", includes)))
    for header, view in (("messages.h", module), ("probe.h", module.with_name("probe_protocol.py"))):
        view.write_text(python_view(declarations(compiler, headers / header, includes)))
        runpy.run_path(str(view))  # which checks its layouts
