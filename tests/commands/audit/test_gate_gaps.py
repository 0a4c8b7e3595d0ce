"""No gate passes over what was not read, and --exclude accepts it."""

import os
import random
import re
import shlex
import shutil
import zipfile
from pathlib import Path

import pytest

import vdsoscope
from fixtures.pe_writer import dll
from tests.support import MACHINE, output_of, report, run, running, subject, without_privilege

GATE = ("--fail-on", "io_uring")
X86_64 = 0x8664


def script(path, interpreter, mode=0o755):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!{interpreter}\nstart-something\n")
    path.chmod(mode)
    return path


def with_library(folder, source="library.c"):
    library = subject(source, "-shared", "-fPIC", "-Dmain=unused", "-Wl,-soname,libpart.so")
    shutil.copy(subject("idle.c", "-Wl,--no-as-needed,-rpath,$ORIGIN", library), folder / "main")
    return folder / "main", Path(shutil.copy(library, folder / "libpart.so"))


def missing_library(folder):
    program, library = with_library(folder)
    library.unlink()
    return program, "libpart.so"


def cut_library(folder):
    program, library = with_library(folder)
    os.truncate(library, 3000)
    return program, library


def commands_of_a_script(folder):
    return script(folder / "it's [a] job", subject("idle.c")), folder / "it's [a] job"


def empty_folder(folder):
    return folder, folder


def folder_of_data(folder):
    script(folder / "Module.pm", "perl", mode=0o644)
    (folder / "notes").write_text("MZ are my initials")
    return folder, folder


def managed_assembly(folder):
    (path := folder / "App.dll").write_bytes(dll(0x14C, {"Plain": b"\xc3"}, is_managed=True))
    return path, path


def windows_program(folder):
    (path := folder / "app.exe").write_bytes(dll(X86_64, {"Plain": b"\xc3"}, imports="kernel32.dll"))
    return path, path


def named_jar(folder, member="App.class"):
    with zipfile.ZipFile(path := folder / "app.jar", "w") as archive:
        archive.writestr("META-INF/MANIFEST.MF", "")
        archive.writestr(member, "")
    return path, path


def jar_with_native_code(folder):
    shutil.copy(subject("idle.c"), folder)
    return folder, named_jar(folder, "META-INF/native/libring.so")[0]


def debug_file(folder):
    output_of("objcopy", "--only-keep-debug", subject("numbered.c", "-static"), path := folder / "main.debug")
    return path, path


def packed_program(folder):
    """A stub that makes a syscall, before bytes that look compressed, with no section headers."""
    (folder / "payload").write_bytes(random.Random(0).randbytes(50_000))
    number, entry = ("mov $9, %eax", "syscall") if MACHINE == "x86_64" else ("mov x8, 222", "svc 0")
    output_of("as", "-o", folder / "stub.o", input=f'{number}\n{entry}\nret\n.incbin "{folder}/payload"\n')
    output_of("ld", "-o", path := folder / "packed", folder / "stub.o")
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), bytes(8), 0x28)  # e_shoff
    return path, path


def frozen_python(folder):
    (path := folder / "frozen").write_bytes(Path(subject("idle.c")).read_bytes() + b"MEI\x0c\x0b\x0a\x0b\x0e")
    return path, path


def link_out_of_the_folder(folder):
    shutil.copy(subject("idle.c"), folder)
    (folder / "up").symlink_to("..")
    return folder, folder / "up"


CASES = [
    missing_library, cut_library, commands_of_a_script, empty_folder, folder_of_data, managed_assembly,
    windows_program, named_jar, jar_with_native_code, debug_file, packed_program, frozen_python,
    link_out_of_the_folder,
]  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_gap_is_named_and_its_remedy_accepts_it(tmp_path, case):
    target, unread = case(tmp_path)
    done = run("audit", target, *GATE, status=2)
    assert target.is_dir() or "Nothing was found" not in done.stdout  # a folder's other program was read whole
    result = vdsoscope.audit_programs(target, fail_on=["io_uring"])
    (gap,) = result.gaps
    assert (gap.subject, len(result.failures)) == (str(unread), 1)
    assert done.stderr == f"NOT CHECKED  {gap}\n"
    flag, pattern = shlex.split(re.search(r"(--exclude .*)\.$", gap.remedy)[1])
    accepted = vdsoscope.audit_programs(target, fail_on=["io_uring"], exclude=[pattern])
    assert (flag, accepted.failures, accepted.gaps) == ("--exclude", (), ())
    files_in_it = map(str, tmp_path.iterdir()) if unread == tmp_path else ()
    assert set(accepted.excluded) == {str(unread), *files_in_it}


def test_the_json_has_the_gaps_and_a_finding_outranks_them(tmp_path):
    program, _ = missing_library(tmp_path)
    (gap,) = report("audit", program, subject("numbered.c"), *GATE, status=1)["gaps"]
    assert (gap["subject"], gap["reason"]) == ("libpart.so", "this library was not found")
    assert gap["remedy"].endswith("add --exclude libpart.so.")


def test_without_a_gate_a_gap_is_listed_and_fails_nothing(tmp_path):
    result = vdsoscope.audit_programs(missing_library(tmp_path)[0])
    assert ([gap.subject for gap in result.gaps], result.failures) == (["libpart.so"], ())


@pytest.mark.slow
def test_what_this_user_may_not_read(tmp_path):
    program, library = with_library(tmp_path)
    (tmp_path / "shut").mkdir(0)
    library.chmod(0)
    gaps = report("audit", tmp_path, *GATE, under=without_privilege(), status=2)["gaps"]
    assert {gap["subject"] for gap in gaps} == {str(library), f"{tmp_path}/shut"}
    run("audit", tmp_path, *GATE, "--exclude", "shut", "--exclude", "lib*.so", under=without_privilege())
    run("audit", program, *GATE, under=without_privilege(), status=2)


def test_a_limit_that_was_reached(monkeypatch):
    monkeypatch.setattr("vdsoscope.programs.static_libc._MOST_LOOKUPS", 1)
    result = vdsoscope.audit_programs(subject("read_clock.c", "-static", "-s"), fail_on=["io_uring"])
    assert (["limit on searches" in gap.reason for gap in result.gaps], len(result.failures)) == ([True], 1)


@pytest.mark.parametrize(
    "pattern", ["libpart.so", "lib*", "app/*.so", "*/libpart.so", "{folder}/libpart.so", "./libpart.so"]
)
def test_an_excluded_library_has_no_findings(tmp_path, pattern):
    (folder := tmp_path / "app").mkdir()
    program, _ = with_library(folder, "numbered.c")
    assert vdsoscope.audit_programs(program, fail_on=["io_uring"]).failures
    for target in (program, folder):
        assert not vdsoscope.audit_programs(
            target, fail_on=["io_uring"], exclude=pattern.format(folder=folder)
        ).failures


def test_a_library_of_a_process_is_excluded():
    library = subject("numbered.c", "-shared", "-fPIC", "-Dmain=unused")
    with running(subject("on_request.c"), env={"LD_PRELOAD": library}) as child:
        assert vdsoscope.audit_programs(pid=child.pid, fail_on=["io_uring"]).failures
        assert not vdsoscope.audit_programs(pid=child.pid, fail_on=["io_uring"], exclude=[library]).failures


def test_a_pattern_that_is_too_wide_or_matches_nothing(tmp_path):
    shutil.copy(subject("numbered.c"), tmp_path)
    said = run("audit", tmp_path, *GATE, "--exclude", "*", "--exclude", "typo", status=2).stderr
    assert ("that is not excluded" in said, "--exclude typo matched no file" in said) == (True, True)


def test_a_pattern_for_a_program_does_not_take_its_namesake_folder(tmp_path):
    (folder := tmp_path / "app").mkdir()
    shutil.copy(subject("idle.c"), folder / "app")
    shutil.copy(subject("numbered.c"), folder / "ring")
    result = vdsoscope.audit_programs(folder, fail_on=["io_uring"], exclude=["app"])
    assert [failure.kinds for failure in result.failures] == [("io_uring",)]


def test_a_library_that_the_folder_holds_elsewhere_is_no_gap(tmp_path):
    program, library = with_library(tmp_path)
    (tmp_path / "lib").mkdir()
    library.rename(tmp_path / "lib/libpart.so")
    assert vdsoscope.audit_programs(program, fail_on=["io_uring"]).gaps
    assert not vdsoscope.audit_programs(tmp_path, fail_on=["io_uring"]).failures


@pytest.mark.slow
def test_a_windows_program_in_a_folder_is_no_gap_for_linuxs_kinds(tmp_path):
    windows_program(tmp_path)
    assert not vdsoscope.audit_programs(tmp_path, fail_on=["io_uring"]).failures
    assert vdsoscope.audit_programs(tmp_path, fail_on=["shared-data"]).failures


@pytest.fixture
def image(tmp_path):
    """A root with a shell, a script and a Perl module, whose #! line leads nowhere."""
    (tmp_path / "bin").mkdir()
    shutil.copy(subject("idle.c", "-static"), tmp_path / "bin/sh")
    script(tmp_path / "usr/share/hooks/job", "/bin/sh")
    script(tmp_path / "usr/share/perl/Module.pm", "perl", mode=0o644)
    return tmp_path


def failures_in(image, path):
    return [(each.path, each.kinds) for each in vdsoscope.audit_programs(path, root=image, fail_on="io_uring").failures]


@pytest.mark.parametrize("path", ["/", "/usr/share", "/usr/share/perl"])
def test_a_clean_image_passes_with_its_scripts_and_modules(image, path):
    assert failures_in(image, path) == []


def test_a_script_is_a_gap_if_its_image_has_something_to_find(image):
    shutil.copy(subject("numbered.c", "-static"), image / "bin/ring")
    assert failures_in(image, "/") == [("/bin/ring", ("io_uring",))]
    assert failures_in(image, "/usr/share") == [("/usr/share/hooks/job", ())]


def test_an_executable_script_whose_interpreter_is_missing_is_a_gap(image):
    (image / "usr/share/perl/Module.pm").chmod(0o755)
    assert failures_in(image, "/") == [("/usr/share/perl/Module.pm", ())]


@pytest.mark.parametrize("line", ["/usr/local/bin/python", "/usr/bin/env python"])
@pytest.mark.parametrize("path", ["/", "/usr/share"])
def test_an_interpreter_that_the_image_has_under_another_name(image, line, path):
    """Python's own cgi.py is executable, and names /usr/local/bin/python."""
    script(image / "usr/share/python/cgi.py", line)
    assert failures_in(image, path) != []
    shutil.copy(image / "bin/sh", image / "bin/python3.11")
    assert failures_in(image, path) == []


def test_a_program_with_an_excluded_library_gets_no_clean_bill(tmp_path):
    program, _ = missing_library(tmp_path)
    assert (
        "Nothing was found in the code that was read" in run("audit", program, *GATE, "--exclude", "libpart.so").stdout
    )
