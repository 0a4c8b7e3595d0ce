"""An archive in a folder is a gap if it may hold programs. Compressed text and bytecode are not."""

import bz2
import gzip
import io
import lzma
import shutil
import zipfile
from pathlib import Path

import pytest

import vdsoscope
from fixtures.pe_writer import dll
from tests.commands.audit.test_targets import tar_of
from tests.support import run, subject

GATE = ("--fail-on", "io_uring")
CPIO = b"070701" + b"0" * 104


def program():
    return Path(subject("numbered.c")).read_bytes()


def zipped(name, content, mode=0o644):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("META-INF/MANIFEST.MF", "")
        member = zipfile.ZipInfo(name)
        member.external_attr = mode << 16
        archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


@pytest.fixture
def folder(tmp_path):
    shutil.copy(subject("idle.c"), tmp_path)
    return tmp_path


def gaps_in(folder, kind="io_uring", **options):
    result = vdsoscope.audit_programs(folder, fail_on=[kind], **options)
    assert bool(result.failures) == bool(result.gaps)
    return [Path(gap.subject).name for gap in result.gaps]


MAY_HOLD_PROGRAMS = {
    "tools.tar": lambda: tar_of("bin/ring"),
    "tools.tar.gz": lambda: gzip.compress(tar_of("bin/ring")),
    "backup": lambda: lzma.compress(tar_of("bin/ring")),
    "tools.tar.lz": lambda: b"LZIP\1",
    "image.tar": lambda: tar_of("blobs/sha256/0"),
    "tools.deb": lambda: b"!<arch>\ndebian-binary   ",
    "tools.rpm": lambda: b"\xed\xab\xee\xdb\3\0",
    "tools.snap": lambda: b"hsqs\1\0\0\0",
    "tools.7z": lambda: b"7z\xbc\xaf\x27\x1c",
    "disk.qcow2": lambda: b"QFI\xfb",
    "disk.ext4": lambda: bytes(1080) + b"\x53\xef\1\0\1\0",
    "initrd.img": lambda: gzip.compress(CPIO),
    "ring.bz2": lambda: bz2.compress(program()),
    "program.zip": lambda: zipped("bin/ring", program()),
    "script.zip": lambda: zipped("bin/job", "#!/bin/sh\n", 0o755),
    "nested.jar": lambda: zipped("BOOT-INF/lib/part.jar", zipped("ring", program())),
    "compressed.zip": lambda: zipped("ring.gz", gzip.compress(program())),
    "cut.zip": lambda: zipped("bin/ring", program())[:500],
}
HARMLESS = {
    "page.1.gz": lambda: gzip.compress(b".TH PAGE 1\n"),
    "example.sh.gz": lambda: gzip.compress(b"#!/bin/sh\n"),
    "module.ko.xz": lambda: lzma.compress(Path(subject("idle.c", "-c")).read_bytes()),
    "tools.tar.sig": lambda: b"signature",
    "recipe.txt": lambda: b" " * 256 + b"mustard",
    "noise": lambda: bytes(1080) + b"\x53\xef\xa7\x31\x09\x77",
    "classes.jar": lambda: zipped("App.class", b"\xca\xfe\xba\xbe\0\0\0\x3d"),
    "pure.whl": lambda: zipped("module.py", "#!/usr/bin/python3\n"),
    "manual.zip": lambda: zipped("page.1.gz", gzip.compress(b".TH PAGE 1\n")),
    "libpart.a": lambda: b"!<arch>\n/               ",
    "module.wasm": lambda: b"\0asm\1\0\0\0",
    "for-macos": lambda: b"\xcf\xfa\xed\xfe\7\0\0\1",
}


@pytest.mark.parametrize("name", MAY_HOLD_PROGRAMS)
def test_an_archive_is_a_gap_until_it_is_excluded(folder, name):
    (folder / name).write_bytes(MAY_HOLD_PROGRAMS[name]())
    assert (gaps_in(folder), gaps_in(folder, exclude=[name])) == ([name], [])
    result = vdsoscope.audit_programs(folder)
    assert ([each.subject for each in result.passed_over], result.failures) == ([str(folder / name)], ())


@pytest.mark.parametrize("name", HARMLESS)
def test_a_file_without_programs_is_no_gap(folder, name):
    (folder / name).write_bytes(HARMLESS[name]())
    assert gaps_in(folder) == []


def test_a_zipped_windows_program_is_no_gap_for_linuxs_kinds(folder):
    (folder / "pip.whl").write_bytes(zipped("t64.exe", dll(0x8664, {"Plain": b"\xc3"})))
    assert (gaps_in(folder), gaps_in(folder, "syscall")) == ([], ["pip.whl"])


def test_archives_of_a_kind_share_one_line_and_one_remedy(folder):
    paths = [folder / f"tools-1.{n}.tar.gz" for n in range(12)]
    for path in paths:
        path.write_bytes(gzip.compress(tar_of("bin/ring")))
    done = run("audit", folder, *GATE, status=2)
    (line,) = done.stderr.splitlines()
    assert line.startswith(f"NOT CHECKED  {', '.join(sorted(map(str, paths)))}: it is a tar archive.")
    assert line.endswith("--exclude '*.tar.gz'.")
    assert ".tar.gz" not in done.stdout
    run("audit", folder, *GATE, "--exclude", "*.tar.gz")


def test_jars_with_native_libraries_share_one_remedy(folder):
    for name in ("a", "b"):
        (folder / f"{name}.jar").write_bytes(zipped(f"lib{name}.so", ""))
    gaps = vdsoscope.audit_programs(folder, fail_on=["io_uring"]).gaps
    assert [gap.remedy.endswith("--exclude '*.jar'.") for gap in gaps] == [True, True]


def test_the_gap_names_the_archive_and_not_a_link_to_it(folder):
    (folder / "tools-1.tar").write_bytes(tar_of("bin/ring"))
    (folder / "latest.tar").symlink_to("tools-1.tar")
    assert (gaps_in(folder), gaps_in(folder, exclude=["tools-1.tar"])) == (["tools-1.tar"], [])


def test_a_script_is_a_gap_if_its_image_has_an_archive(tmp_path):
    (tmp_path / "hooks").mkdir()
    shutil.copy(subject("idle.c", "-static"), tmp_path / "sh")
    (tmp_path / "hooks/job").write_text("#!/sh\n")
    (tmp_path / "hooks/job").chmod(0o755)
    assert gaps_in("/hooks", root=tmp_path) == []
    (tmp_path / "tools.tar").write_bytes(tar_of("bin/ring"))
    assert gaps_in("/hooks", root=tmp_path) == ["job"]
