"""An audit of a tree puts what matters first, names each file once, and says what it did not look at."""

import gzip
import os
import shutil

import pytest

import vdsoscope
from fixtures.pe_writer import dll
from tests.commands.audit.test_program_text import text_of
from tests.commands.audit.test_targets import tar_of, zip_of
from tests.support import output_of, subject

X86_64, I386 = 0x8664, 0x14C


def library():
    return subject("library.c", "-shared", "-fPIC")


def test_a_file_with_several_names_is_one_target(tmp_path):
    shutil.copy(library(), tmp_path / "libpart.so.1.2")
    (tmp_path / "libpart.so").symlink_to("libpart.so.1.2")
    os.link(tmp_path / "libpart.so.1.2", tmp_path / "twin.so")
    result = vdsoscope.audit_programs([tmp_path, tmp_path], fail_on=["vdso"])
    assert [failure.path for failure in result.failures] == [f"{tmp_path}/libpart.so.1.2"]
    assert set(result.targets[0].aliases) == {f"{tmp_path}/libpart.so", f"{tmp_path}/twin.so"}


def needing(folder, source, name, *flags):
    output_of("cc", "-xc", "-", "-xnone", "-o", folder / name, *flags, input=source)


def test_a_name_that_brings_other_libraries_is_a_target_of_its_own(tmp_path):
    for name, part in (("a", library()), ("b", subject("numbered.c", "-shared", "-fPIC"))):
        (tmp_path / name).mkdir()
        shutil.copy(part, tmp_path / name / "libpart.so")
    flags = (f"-L{tmp_path}/a", "-Wl,--no-as-needed,-rpath,$ORIGIN", "-lpart")
    needing(tmp_path, "int main() {}", "a/main", *flags)
    os.link(tmp_path / "a/main", tmp_path / "b/main")
    failures = vdsoscope.audit_programs(tmp_path, fail_on=["io_uring"]).failures
    assert f"{tmp_path}/b/main" in [failure.path for failure in failures]


def test_a_librarys_gap_is_named_once(tmp_path):
    needing(tmp_path, "long syscall(long); long f(long n) { return syscall(n); }", "libpart.so.1", "-shared", "-fPIC")
    (tmp_path / "libpart.so").symlink_to("libpart.so.1")
    needing(tmp_path, "int main() {}", "main", f"-L{tmp_path}", "-Wl,--no-as-needed,-rpath,$ORIGIN", "-lpart")
    (gap,) = vdsoscope.audit_programs(tmp_path, fail_on=["io_uring"]).gaps
    assert not vdsoscope.audit_programs(tmp_path, fail_on=["io_uring"], exclude=[gap.subject]).failures


def test_programs_come_before_libraries_and_scripts(tmp_path):
    shutil.copy(subject("read_clock.c"), tmp_path / "server")
    shutil.copy(library(), tmp_path / "libpart.so")
    for n in range(12):
        (script := tmp_path / f"a{n}.awk").write_text(f"#!{tmp_path}/server\n")
        script.chmod(0o755)
    result = vdsoscope.audit_programs(tmp_path)
    text = text_of(result)
    assert ".awk" not in text
    assert ["vdso", "2", "0", "12", "server,", "libpart.so"] in [line.split() for line in text.splitlines()]
    assert text.startswith("1 program, 1 library, 12 scripts; 14 with findings")
    assert [target.type for target in result.targets[:3]] == ["program", "library", "script"]


@pytest.mark.parametrize(
    ("name", "content", "what"),
    [
        ("app.jar", zip_of("META-INF/MANIFEST.MF"), "a Java archive with no native programs in it"),
        ("tools.tar.gz", gzip.compress(tar_of("bin/sh")), "a tar archive"),
        ("module.wasm", b"\0asm\1\0\0\0", "a WebAssembly module"),
    ],
    ids=["jar", "tar", "wasm"],
)
def test_what_was_not_opened_is_named(tmp_path, name, content, what):
    shutil.copy(subject("idle.c"), tmp_path)
    (tmp_path / name).write_bytes(content)
    (tmp_path / "page.1.gz").write_bytes(gzip.compress(b"text"))
    result = vdsoscope.audit_programs(tmp_path)
    assert f"skipped  {tmp_path / name}: it is {what}. " in text_of(result)
    assert len(result.passed_over) == 1


def test_assemblies_share_a_line_and_a_windows_program_names_its_dlls(tmp_path):
    for n in range(9):
        (tmp_path / f"Part{n}.dll").write_bytes(dll(I386, {"Plain": b"\xc3"}, is_managed=True))
    (tmp_path / "app.exe").write_bytes(dll(X86_64, {"Plain": b"\xc3"}, imports="kernel32.dll"))
    text = text_of(vdsoscope.audit_programs(tmp_path), is_short=True)
    assert "Part0.dll and 8 more: it is a .NET assembly" in text
    assert "are not read: kernel32.dll" in text


def test_the_program_that_starts_a_dotnet_application_passes_no_gate(tmp_path):
    mark = ", ".join(map(str, bytes.fromhex("8b1202b96a612038727b930214d7a032")))
    needing(tmp_path, f"unsigned char mark[] = {{{mark}}}; int main() {{}}", "app")
    (gap,) = vdsoscope.audit_programs(tmp_path / "app", fail_on=["vdso"]).gaps
    assert ".NET" in gap.reason
