"""Real images with their ground truth: a .json beside each .so, in $VDSOSCOPE_CORPUS."""

import json

import pytest

import vdsoscope
from tests.support import CORPUS


def number(value):
    return int(value, 16) if isinstance(value, str) else value


@pytest.fixture(params=CORPUS or [None], ids=lambda path: path and path.stem)
def path(request):
    return request.param or pytest.skip("needs a corpus of real images (VDSOSCOPE_CORPUS)")


def answers(path):
    listing = vdsoscope.disasm(file=path)
    marked = {
        (i.address, i.note) for f in listing.functions for i in f.instructions if i.kind and i.kind != "vvar-access"
    }
    return vdsoscope.symbols(file=path), marked, listing.alternatives


def test_a_dump_without_sections_gives_the_same_answers(path, tmp_path):
    loaded = max(s.offset + s.file_size for s in vdsoscope.info(file=path).segments if s.type == "LOAD")
    (cut := tmp_path / "cut.so").write_bytes(path.read_bytes()[:loaded])
    assert answers(cut) == answers(path)
    assert vdsoscope.diff(path, cut).identical


def test_alternatives(path):
    sizes = [s.size for s in vdsoscope.info(file=path).sections if s.name in (".altinstructions", "__ftr_fixup")]
    found = vdsoscope.disasm(file=path).alternatives
    assert sum(sizes) in [len(found) * entry_size for entry_size in (12, 13, 14, 48)]


def test_ground_truth(path):
    truth = json.loads(path.with_suffix(".json").read_text())
    info, symbols = vdsoscope.info(file=path), vdsoscope.symbols(file=path).symbols
    identity = info.abi, info.class_, info.endian, info.soname, info.build_id, info.sha256
    assert identity == tuple(map(truth.get, ("abi", "class", "endian", "soname", "build_id", "sha256")))
    assert {(s.name, s.version, s.address, s.size, s.bind, s.type) for s in symbols} == {
        tuple(map(s.get, ("name", "version", "value", "size", "bind", "type"))) for s in truth["symbols"]
    }
    code = [i for function in vdsoscope.disasm(file=path).functions for i in function.instructions]
    for key, kind in (("kernel_entry_sites", "kernel-entry"), ("counter_reads", "counter-read")):
        assert {i.address for i in code if i.kind == kind} == {number(site["address"]) for site in truth[key]}
    fallbacks = {s.name: s.fallbacks for s in symbols if s.name in truth["fallbacks"]}
    assert fallbacks == {name: tuple(sorted(names)) for name, names in truth["fallbacks"].items()}
