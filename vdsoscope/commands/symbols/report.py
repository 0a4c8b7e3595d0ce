"""What an image exports, and the syscalls that each export can end in."""

from collections.abc import Mapping
from dataclasses import dataclass

from elftools.elf.enums import ENUM_ST_INFO_BIND, ENUM_ST_INFO_TYPE

from vdsoscope.host.source import load
from vdsoscope.image.layout import Layout
from vdsoscope.image.vdso import Vdso
from vdsoscope.values import Address, StrPath


@dataclass(frozen=True)
class Symbol:
    """One export. `fallbacks` are the syscalls that it can end in: ("*",) if its caller picks, None if unresolved."""

    name: str
    version: str | None
    address: Address
    size: int
    bind: str
    type: str
    fallbacks: tuple[str, ...] | None


@dataclass(frozen=True)
class Symbols:
    """An image's exports, a row for each alias. `limits` says what could not be worked out for its ABI."""

    abi: str
    symbols: tuple[Symbol, ...]
    limits: str | None


def _name(names: Mapping[str, int], value: int) -> str:
    return next((name.partition("_")[2] for name, known in names.items() if known == value), str(value))


def list_symbols(vdso: Vdso) -> Symbols:
    layout = Layout(vdso)
    rows = tuple(
        Symbol(
            e.name, e.version, Address(e.address), e.size, _name(ENUM_ST_INFO_BIND, e.bind),
            _name(ENUM_ST_INFO_TYPE, e.type), layout.fallbacks(e) if vdso.arch.decodes else None,
        )
        for e in vdso.exports
    )  # fmt: skip
    return Symbols(vdso.abi, rows, vdso.arch.limits)


def symbols(
    *, abi: str | None = None, pid: int | None = None, file: StrPath | None = None, index: int | None = None
) -> Symbols:
    """The exports, each with the syscalls that it can end in."""
    return list_symbols(load(abi, pid, file, index)[0])
