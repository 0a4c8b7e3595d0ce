"""Real images with their ground truth: a .json beside each .so, in $VDSOSCOPE_CORPUS."""

import json

import pytest

import vdsoscope
from tests.support import CORPUS
from vdsoscope.arch import ABIS


def number(value):
    return int(value, 16) if isinstance(value, str) else value


@pytest.mark.parametrize("path", CORPUS or [None], ids=lambda path: path and path.stem)
def test_ground_truth(path):
    if path is None:
        pytest.skip("needs a corpus of real images (VDSOSCOPE_CORPUS)")
    truth = json.loads(path.with_suffix(".json").read_text())
    if truth["abi"] not in ABIS:
        pytest.skip(f"needs a descriptor for {truth['abi']}")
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
