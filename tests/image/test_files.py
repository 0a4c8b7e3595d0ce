"""Dumps as people make them, core files, kernel images, and damaged ones."""

import itertools
import os
import resource
import signal
import struct
from pathlib import Path

import pytest

import vdsoscope
from fixtures import fuzz
from fixtures.containers import PACKERS, kernels, uimage, unified
from fixtures.elf_writer import MACHINES, OPAQUE_MACHINES, TEXT, core_file, vdso_image
from tests.support import CORPUS, core_in, output_of, report, run, running, subject
from vdsoscope.image import compression
from vdsoscope.image.files import images_in

CODE = bytes.fromhex("0f31 b8e4000000 0f05 c3")
IMAGE = vdso_image("x86_64", CODE, {"f": (0, len(CODE))})
LOADED = TEXT + len(CODE)


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (path := tmp_path / f"file-{len(os.listdir(tmp_path))}").write_bytes(data)
        return path

    return save


@pytest.mark.mostly_slow
@pytest.mark.parametrize("abi", MACHINES)
def test_every_abi_is_told(saved, abi):
    assert vdsoscope.info(file=saved(vdso_image(abi, bytes(4), {"f": (0, 4)}))).abi == abi


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "data",
    [
        IMAGE.ljust(65536, b"\0"), IMAGE[:LOADED], IMAGE[:-20], IMAGE[:LOADED].ljust(8192, b"\xcc"),
        IMAGE[:40] + bytes(8) + IMAGE[48:], *(pack(IMAGE) for pack in PACKERS.values()),
        PACKERS["zstd"](IMAGE[:99]) + PACKERS["zstd"](IMAGE[99:]),
    ],
    ids=["padded", "cut", "dangling", "junk", "no sections", *PACKERS, "two frames"],
)  # fmt: skip
def test_the_same_answers(saved, data):
    for read in (vdsoscope.symbols, vdsoscope.disasm):
        assert read(file=saved(data)) == read(file=saved(IMAGE))
    assert vdsoscope.diff(saved(data), saved(IMAGE)).identical


def test_a_pipe():
    assert run("dump", "--file", "-", "-o", "-", input=PACKERS["gzip"](IMAGE), text=False).stdout == IMAGE


def test_cut_too_short(saved):
    assert (
        "bytes are missing" in run("info", "--file", saved(kernels([IMAGE], bytes)["vmlinux"][:999]), status=2).stderr
    )
    assert "7 bytes are missing" in run("symbols", "--file", saved(IMAGE[: LOADED - 7]), status=2).stderr
    assert "cut short" in run("symbols", "--file", saved(PACKERS["xz"](IMAGE)[:-30]), status=2).stderr


@pytest.mark.parametrize("flags", [(), ("-static",), ("-static-pie",), ("-shared", "-fPIC"), ("-c",)])
def test_another_elf_file_points_to_audit(flags):
    with pytest.raises(vdsoscope.InputError, match=r"is an? (program|shared library|object file).*vdsoscope audit"):
        vdsoscope.info(file=subject("idle.c", *flags))


@pytest.mark.slow
def test_limits(saved, monkeypatch):
    for data in (IMAGE.ljust(2 << 20, b"\0"), PACKERS["zstd"](IMAGE.ljust(64 << 20, b"\0"))):
        assert "limit" in run("info", "--file", saved(data), status=2).stderr
    assert "not an ELF file" in run("info", "--file", "/dev/zero", status=2).stderr
    monkeypatch.setattr(compression, "MAX_UNPACKED", 1 << 20)
    for kernel in ("packed Image", "bzImage", "zImage"):
        with pytest.raises(vdsoscope.InputError, match="more than 1 MiB"):
            vdsoscope.info(file=saved(kernels([bytes(2 << 20)], PACKERS["gzip"])[kernel]))


def test_gcore(abi, tmp_path):
    with running(subject("idle.c", *["-m32"] * (abi == "i386"))) as child:
        output_of("gcore", "-o", tmp_path / "core", child.pid)
        assert vdsoscope.dump(file=tmp_path / f"core.{child.pid}").data == vdsoscope.dump(abi=abi).data


def test_the_kernels_own_core(abi, tmp_path):
    def allow_cores():
        resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)

    with running(subject("idle.c", *["-m32"] * (abi == "i386")), cwd=tmp_path, preexec_fn=allow_cores) as child:
        child.send_signal(signal.SIGABRT)
        child.wait()
    core = core_in(tmp_path)
    assert vdsoscope.dump(file=core).data == vdsoscope.dump(abi=abi).data


def test_a_huge_core_is_not_read(tmp_path):
    start, end_at, end = core_file("x86_64", IMAGE, heap=10 << 30)
    with open(path := tmp_path / "core", "wb") as file:
        file.write(start), file.seek(end_at), file.write(end)
    small = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (200 << 20, 200 << 20))}
    assert report("info", "--file", path, **small)["size"] == len(IMAGE)
    os.truncate(path, end_at)
    assert f"{len(IMAGE):,} bytes are missing" in run("info", "--file", path, status=2).stderr


@pytest.mark.mostly_slow
@pytest.mark.parametrize("packer", PACKERS)
def test_kernel_images(saved, packer):
    compat = vdso_image("i386", b"\xc3", {"f": (0, 1)})
    for name, kernel in kernels([compat, IMAGE], PACKERS[packer]).items():
        path = saved(kernel)
        assert [image.abi for image in vdsoscope.info(file=path).images] == ["i386", "x86_64"], name
        assert vdsoscope.dump(file=path).data == IMAGE
        assert vdsoscope.dump(file=path, abi="i386").data == vdsoscope.dump(file=path, index=0).data == compat
    assert "It holds 0: i386, 1: x86_64" in run("info", "--file", path, "--abi", "arm", status=2).stderr


@pytest.mark.parametrize("abi", OPAQUE_MACHINES)
def test_an_abi_whose_code_cannot_be_read(saved, abi):
    image = vdso_image(abi, bytes(8), {"__vdso_time": (0, 8)})
    start, end_at, end = core_file(abi, image)
    for path in (saved(image), saved(start.ljust(end_at, b"\0") + end)):
        info, listed = vdsoscope.info(file=path), vdsoscope.symbols(file=path)
        assert (info.abi, info.kernel_version) == (abi, "6.1.2")
        assert [(s.name, s.size, s.fallbacks) for s in listed.symbols] == [("__vdso_time", 8, None)]
        assert f"cannot disassemble {abi}" in info.limits and info.limits == listed.limits
        assert vdsoscope.dump(file=path).data == image
        for function in ("time", None):
            with pytest.raises(vdsoscope.InputError, match=f"cannot disassemble {abi}"):
                vdsoscope.disasm(function, file=path)


def test_such_an_image_comes_last_in_its_kernel(saved):
    images = [vdso_image(abi, bytes(4), {"f": (0, 4)}) for abi in ("ppc32", "ppc64")]
    path = saved(kernels(images, bytes)["vmlinux"])
    assert [image.abi for image in vdsoscope.info(file=path).images] == ["ppc64", "ppc32"]
    assert "cannot disassemble ppc32" in run("info", "--file", path, "--abi", "ppc32").stdout


@pytest.mark.mostly_slow
@pytest.mark.parametrize("packer", PACKERS)
def test_a_flood_of_empty_members(saved, packer):
    flood = PACKERS[packer](b"") * 200_000
    for data in (flood, uimage(flood, packed=True), b"MZ" + flood):
        with pytest.raises(vdsoscope.InputError, match=r"more than 8,192 compressed members.*limit"):
            vdsoscope.info(file=saved(data))


def test_wrappers_that_are_cut_or_endless(saved):
    kernel = kernels([IMAGE], bytes)["Image"]
    for data in (uimage(kernel), unified({".linux": kernel})):
        with pytest.raises(vdsoscope.InputError, match="9 bytes are missing"):
            vdsoscope.info(file=saved(data[:-9]))
    with pytest.raises(vdsoscope.InputError, match="nested in more than 4 boot headers"):
        vdsoscope.info(file=saved(uimage(uimage(uimage(uimage(uimage(kernel)))))))
    with pytest.raises(vdsoscope.InputError, match="first 64 places"):
        vdsoscope.info(file=saved(b"MZ" + (PACKERS["gzip"](b"") + b"gap") * 65))


@pytest.mark.parametrize(("abi", "order"), [("x86_64", "<"), ("s390x", ">")])
def test_a_kernels_own_btf_is_kept(saved, abi, order):
    def btf(names, claimed=0):
        return struct.pack(f"{order}HBB5I12x", 0xEB9F, 1, 0, 24, 0, 12, 12, claimed or len(names)) + names

    own, image = btf(b"\0task_struct\0"), vdso_image(abi, bytes(4), {"f": (0, 4)})
    kernel = kernels([image, btf(b"\0a\0", 1 << 30), btf(b"\0a\0"), own], PACKERS["gzip"])["bzImage"]
    assert [vdso.kernel_btf for vdso in images_in(str(saved(kernel)))] == [own]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_mutated_files_give_an_answer_or_a_clear_error(seed):
    files = [*CORPUS[seed::5], *[Path(subject("others.c"))] * 3]
    assert [problem for _, problem in itertools.islice(fuzz.trials(seed, files), 250) if problem] == []


@pytest.mark.slow
def test_every_truncation_is_right_or_refused(saved):
    whole = vdsoscope.symbols(file=saved(IMAGE))
    for size in range(0, len(IMAGE), 7):
        if size >= LOADED:
            assert vdsoscope.symbols(file=saved(IMAGE[:size])) == whole
        else:
            with pytest.raises(vdsoscope.InputError):
                vdsoscope.symbols(file=saved(IMAGE[:size]))
