"""The names that `dwz -m` has moved to a common file. symbolic takes one file only, so pyelftools looks them up."""

from collections.abc import Iterator
from typing import Any

from vdsoscope.image.elf import Damaged, parsing
from vdsoscope.programs.caching import cached_method
from vdsoscope.programs.program import Program
from vdsoscope.values import decode_name

_WHAT = "what dwz has made of it"
_CODE = ("DW_TAG_subprogram", "DW_TAG_inlined_subroutine")
_SCOPES = ("DW_TAG_namespace", "DW_TAG_module", "DW_TAG_lexical_block", "DW_TAG_try_block", "DW_TAG_catch_block")
_TYPES = ("DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type")
_NAMES = ("DW_AT_linkage_name", "DW_AT_MIPS_linkage_name", "DW_AT_name")
_ORIGINS = ("DW_AT_abstract_origin", "DW_AT_specification")
_COMMON_REFERENCES = ("DW_FORM_GNU_ref_alt", "DW_FORM_ref_sup4", "DW_FORM_ref_sup8")
_MOST_ORIGINS = 8


def _dwarf_of(program: Program) -> Any:
    return program.elf.parser.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)


def _functions_in(scope: Any) -> Iterator[Any]:
    """Those with code of their own, wherever they are declared: a lambda's lies within another function."""
    for child in scope.iter_children():
        if child.tag == _CODE[0] and ("DW_AT_low_pc" in child.attributes or "DW_AT_ranges" in child.attributes):
            yield child
        if child.tag in (_CODE[0], *_SCOPES, *_TYPES):
            yield from _functions_in(child)


class CommonNames:
    """Only the units that are asked about are parsed."""

    def __init__(self, program: Program, common: Program) -> None:
        with parsing(_WHAT):
            self._dwarf, self._common = _dwarf_of(program), _dwarf_of(common)
            self._dwarf.supplementary_dwarfinfo = self._common
            self._units = self._dwarf.get_aranges()
            self._range_lists = self._dwarf.range_lists()
        self._functions = cached_method(self._read_functions)

    def _ranges(self, entry: Any) -> Iterator[range]:
        attributes = entry.attributes
        if "DW_AT_low_pc" in attributes and (high := attributes.get("DW_AT_high_pc")):
            low = attributes["DW_AT_low_pc"].value
            yield range(low, high.value if high.form.startswith("DW_FORM_addr") else low + high.value)
        elif "DW_AT_ranges" in attributes:
            start = entry.cu.get_top_DIE().attributes.get("DW_AT_low_pc")
            base = start.value if start else 0
            for each in self._range_lists.get_range_list_at_offset(attributes["DW_AT_ranges"].value, entry.cu):
                if hasattr(each, "base_address"):
                    base = each.base_address
                else:
                    shift = 0 if each.is_absolute else base
                    yield range(each.begin_offset + shift, each.end_offset + shift)

    def _read_functions(self, unit: Any) -> list[tuple[range, Any]]:
        return [(span, entry) for entry in _functions_in(unit.get_top_DIE()) for span in self._ranges(entry)]

    def _inlined_at(self, scope: Any, address: int) -> Iterator[Any]:
        """Outermost first."""
        for child in scope.iter_children():
            if child.tag in _SCOPES:
                yield from self._inlined_at(child, address)
            elif child.tag == _CODE[1] and any(address in span for span in self._ranges(child)):
                yield child
                yield from self._inlined_at(child, address)
                return

    def _name(self, entry: Any) -> str | None:
        attributes: dict[str, Any] = {}
        for _ in range(_MOST_ORIGINS):
            attributes = {**entry.attributes, **attributes}
            if not (key := next((key for key in _ORIGINS if key in entry.attributes), None)):
                break
            origin = entry.attributes[key]
            is_common = origin.form in _COMMON_REFERENCES
            entry = self._common.get_DIE_from_refaddr(origin.value) if is_common else entry.get_DIE_from_attribute(key)
        return next((self._text(attributes[key]) for key in _NAMES if key in attributes), None)

    def _text(self, attribute: Any) -> str:
        value = attribute.value
        return decode_name(self._common.get_string_from_table(value) if isinstance(value, int) else value)

    def _unit_at(self, address: int) -> Any:
        """clang writes no .debug_aranges."""
        if self._units and (offset := self._units.cu_offset_at_addr(address)) is not None:
            return self._dwarf.get_CU_at(offset)
        for unit in self._dwarf.iter_CUs():
            if any(address in span for span in self._ranges(unit.get_top_DIE())):
                return unit
        raise Damaged(f"{_WHAT} has no unit for {address:#x}")

    def at(self, address: int) -> tuple[str, list[str | None]]:
        """The folder of the compilation, and the functions at that address, innermost first."""
        with parsing(_WHAT):
            unit = self._unit_at(address)
            folder = unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
            function = next((entry for span, entry in self._functions(unit) if address in span), None)
            chain = [function, *self._inlined_at(function, address)] if function else []
            return self._text(folder) if folder else "", [self._name(entry) for entry in reversed(chain)]
