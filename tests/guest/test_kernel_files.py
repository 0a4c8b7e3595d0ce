"""The kernels that the guests boot, read as files."""

import gzip

import pytest

import vdsoscope
from tests.guest.debian import kernel
from tests.support import tool

pytestmark = pytest.mark.guest


@pytest.mark.parametrize("version", ["6.1", "6.12"])
@pytest.mark.parametrize(("arch", "abis"), [("amd64", ["x86_64", "i386", "x32"]), ("arm64", ["aarch64", "arm"])])
def test_every_vdso_is_found(arch, version, abis, tmp_path):
    tool("apt-get")
    files = kernel(arch, version)
    info = vdsoscope.info(file=files / "vmlinuz")
    assert (info.abi, sorted(image.abi for image in info.images)) == (abis[0], sorted(abis))
    assert info.kernel_version.startswith(f"{version}.")
    (packed := tmp_path / "Image.gz").write_bytes(gzip.compress((files / "boot").read_bytes(), 1))
    assert vdsoscope.info(file=files / "boot").images == vdsoscope.info(file=packed).images == info.images
    for abi in abis:
        assert all(symbol.fallbacks is not None for symbol in vdsoscope.symbols(file=files / "boot", abi=abi).symbols)


def test_diff_of_two_kernels():
    tool("apt-get")
    found = vdsoscope.diff(*(kernel("amd64", version) / "vmlinuz" for version in ("6.1", "6.12")))
    assert (found.added, found.removed) == (("__vdso_getcpu", "__vdso_getrandom", "getrandom"), ())
    assert [image.added for image in found.images] == [("__vdso_getrandom", "getrandom"), (), ("__vdso_getcpu",)]
    assert "__vdso_clock_gettime" in found.changed


@pytest.mark.parametrize(("arch", "version"), [("amd64", "6.1"), ("amd64", "6.12"), ("arm64", "6.12")])
def test_a_kernels_own_btf_names_the_fields(arch, version):
    tool("apt-get")
    listing = vdsoscope.disasm("clock_gettime", file=kernel(arch, version) / "vmlinuz")
    reads = [i.brief for function in listing.functions for i in function.instructions if "reads" in (i.brief or "")]
    assert not [note for note in reads if "[vvar]" in note]
    assert all(any(name in note for note in reads) for name in ("seq", "cycle_last", "basetime[clock].nsec"))
    assert any("max_cycles" in note for note in reads) == ((arch, version) == ("amd64", "6.12"))
