"""The exports, held against a second reader that shares no code with pyelftools or with us."""

import io

import lief
import pytest

import vdsoscope
from fixtures.elf_writer import MACHINES, vdso_image
from tests.support import CORPUS

EXPORTS = {"__vdso_time": (0, 8), "time": (0, 8), "__vdso_getcpu": (8, 0)}


def exports_by_lief(data):
    lief.logging.disable()
    binary = lief.ELF.parse(io.BytesIO(data))  # it must outlive its iterators
    found = set()
    for symbol in binary.dynamic_symbols:
        has_version = symbol.has_version and symbol.symbol_version.has_auxiliary_version
        version = symbol.symbol_version.symbol_version_auxiliary.name if has_version else None
        if symbol.shndx and symbol.name not in ("", version) and symbol.type.name != "SECTION":
            found.add((symbol.name, version, symbol.value, symbol.size, symbol.binding.name, symbol.type.name))
    return found


def check(path):
    ours = [(s.name, s.version, s.address, s.size, s.bind, s.type) for s in vdsoscope.symbols(file=path).symbols]
    assert ours
    assert sorted(ours) == sorted(exports_by_lief(path.read_bytes()))


def test_the_live_image(abi, tmp_path):
    (path := tmp_path / "live.so").write_bytes(vdsoscope.dump(abi=abi).data)
    check(path)


# lief does not know that the words of s390x's SysV hash table have 8 bytes.
@pytest.mark.parametrize(
    ("machine", "hash_style"),
    [(machine, style) for machine in MACHINES for style in ("sysv", "gnu") if (machine, style) != ("s390x", "sysv")],
)
def test_written_images(machine, hash_style, tmp_path):
    (path := tmp_path / "written.so").write_bytes(vdso_image(machine, bytes(16), EXPORTS, 0, [hash_style]))
    check(path)


@pytest.mark.parametrize("path", CORPUS or [None], ids=lambda path: path and path.stem)
def test_real_images(path):
    check(path or pytest.skip("needs a corpus of real images (VDSOSCOPE_CORPUS)"))
