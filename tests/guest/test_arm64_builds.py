"""The two builds for aarch64, as far as they can be judged without running them."""

import io
import zipfile

import pytest
from elftools.elf.elffile import ELFFile

from native.compile import compile_all
from native.toolchains import SystemCompiler
from tests.guest import arm64
from tests.guest.debian import arm64_cross_gcc
from tests.native.hook_code import assert_promises_kept

pytestmark = pytest.mark.guest
LARGEST_PAGE = 65536


@pytest.fixture(scope="module")
def wheel():
    with zipfile.ZipFile(arm64.wheel()) as archive:
        names = [name for name in archive.namelist() if "/_native/" in name or "/scripts/" in name]
        return {name.rpartition("/")[2]: archive.read(name) for name in names}


def test_the_wheels_hook_keeps_to_its_registers_and_its_stack(wheel):
    assert_promises_kept(io.BytesIO(wheel["hook-aarch64"]), "aarch64")


@pytest.mark.parametrize("name", ["vdsoscope", "tracer", "sampler", "probe-aarch64", "probe.so"])
def test_the_wheels_helpers_load_with_pages_of_any_size(wheel, name):
    elf = ELFFile(io.BytesIO(wheel[name]))
    assert elf["e_machine"] == "EM_AARCH64"
    assert {segment["p_align"] for segment in elf.iter_segments("PT_LOAD")} == {LARGEST_PAGE}
    assert any(elf.iter_segments("PT_INTERP")) == (name in ("tracer", "sampler"))


def test_plain_gcc_builds_the_sources_and_lays_out_the_protocol_as_in_the_wheel(wheel, tmp_path, monkeypatch):
    monkeypatch.setenv("VDSOSCOPE_CFLAGS", "-Werror")
    compile_all(SystemCompiler("aarch64", arm64_cross_gcc()), tmp_path, tmp_path / "include")
    with (tmp_path / "hook-aarch64").open("rb") as file:
        assert_promises_kept(file, "aarch64")
    for view in ("protocol.py", "probe_protocol.py", "sampler_protocol.py"):
        assert set(wheel[view].splitlines()) == set((tmp_path / view).read_bytes().splitlines())
