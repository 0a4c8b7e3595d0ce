import os
import re
import shutil
import subprocess

import pytest

import vdsoscope
from fixtures.pe_writer import BASE, TEXT, dll
from fixtures.subjects import PROGRAMS
from tests.support import MACHINE, output_of, report, run, running, subject, tool, x86_only

LINKS = [
    (),
    ("-s",),
    ("-O0",),
    ("-fno-plt",),
    ("-no-pie", "-fcf-protection"),
    ("-static",),
    ("-static", "-s"),
    ("-static-pie", "-s"),
]
LINKS = (
    [*LINKS, *(("-m32", *flags) for flags in (LINKS[0], LINKS[3], LINKS[5], LINKS[6]))]
    if MACHINE == "x86_64"
    else LINKS[:4]
)


def audit(path, **options):
    (target,) = vdsoscope.audit_programs(path, **options).targets
    assert target.error is None
    return target


def found(target):
    return {(finding.kind, finding.name) for finding in target.findings}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("flags", LINKS, ids=" ".join)
def test_every_kind_and_nothing_else(flags):
    target = audit(subject("others.c", *flags))
    expected = {
        ("vdso", "clock_gettime"), ("vdso", "AT_SYSINFO_EHDR"), ("rseq", "sched_getcpu"),
        ("io_uring", "io_uring_setup"), ("io_uring", "io_uring_enter"), ("syscall", "getppid"),
        ("syscall", "clock_gettime"), ("instruction", "rdtsc" if MACHINE == "x86_64" else "cntvct"),
    }  # fmt: skip
    assert found(target) == expected | ({("vsyscall", "time")} if target.abi == "x86_64" else set())
    symbols = {f.name: (f.symbol, f.evidence) for f in target.findings}
    assert symbols["getppid"] == (None if "-s" in flags else "raw", "code")
    assert "glibc" in target.runtime


@pytest.mark.mostly_slow
@pytest.mark.parametrize("compiler", ["cc", "musl-gcc"])
@pytest.mark.parametrize("flags", [(), ("-static",), ("-static", "-s")], ids=" ".join)
def test_what_libc_merely_contains_is_no_finding(compiler, flags):
    assert audit(subject("idle.c", *flags, compiler=compiler)).findings == ()
    target = audit(subject("read_clock.c", *flags, compiler=compiler))
    assert (found(target), "musl" in target.runtime) == ({("vdso", "clock_gettime")}, compiler != "cc")
    assert target.findings[0].evidence == ("code" if flags else "import")


def test_a_static_program_whose_code_comes_after_libc():
    target = audit(
        subject(
            "read_clock.c",
            "-static",
            "-s",
            "-Os",
            "-ffunction-sections",
            "-fno-reorder-functions",
            "-Wl,--sort-section=alignment",
        )
    )
    assert ([f.name for f in target.findings if f.evidence == "code"], len(target.warnings)) == (["clock_gettime"], 1)


@pytest.mark.parametrize(("compiler", "flags"), [("cc", ()), ("cc", ("-static",)), ("musl-gcc", ("-static", "-s"))])
@x86_only
def test_a_switch_a_stored_pointer_and_the_syscall_function(compiler, flags):
    expected = {("instruction", "rdtsc"), ("vdso", "clock_gettime"), ("io_uring", "io_uring_setup")}
    assert found(audit(subject("roundabout.c", *flags, compiler=compiler))) == expected


def test_through_libstdcxx():
    assert audit(subject("chrono.cpp", "-DSILENT")).findings == ()
    target = audit(subject("chrono.cpp"))
    assert found(target) - {("vdso", "gettimeofday")} == {("vdso", "clock_gettime")}
    assert {"app::Poller::poll(long)", "std::chrono::_V2::steady_clock::now()"} <= {f.symbol for f in target.findings}


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("-ldflags=-s -w",), ("-buildmode=pie",)])
def test_go(flags):
    target = audit(subject("now.go", *flags))
    assert target.runtime.startswith("Go")
    assert ("vdso", "runtime.nanotime1", "code") in {(f.kind, f.symbol, f.evidence) for f in target.findings}
    assert "Has raw syscalls for" not in run("audit", target.path).stdout


@pytest.mark.slow
@x86_only
def test_the_sites_are_objdumps():
    path = subject("now.go")
    listed = re.findall(
        r"^ *(\w+):\t(?:syscall|rdtscp?|int +\$0x80)\s*$", output_of("objdump", "-d", "--no-show-raw-insn", path), re.M
    )
    assert {f.address for f in audit(path).findings if f.kind in ("syscall", "instruction")} == {
        int(a, 16) for a in listed
    }


def test_the_verdict():
    own, machine = run("audit", subject("others.c")).stdout.split("On this machine")
    assert re.match(r".*glibc.*\nIn its own code\n  vdso .*clock_gettime.*in_turn", own)
    assert "Has raw syscalls for clock_gettime, which the vDSO could answer" in own
    assert ("user space" in own, "vdsoscope trace" in machine) == (False, True)


@pytest.fixture
def image(tmp_path):
    """A root with /app/main, which needs libpoll.so from $ORIGIN/../lib, where an absolute link leads to it."""
    for folder in ("app", "lib", "store"):
        (tmp_path / folder).mkdir()
    shutil.copy(subject("library.c", "-shared", "-fPIC", "-Wl,-soname,libpoll.so"), tmp_path / "store/libpoll.so")
    link = ["-Wl,--no-as-needed", f"-L{tmp_path}/store", "-lpoll", "-Wl,-rpath,$ORIGIN/../lib"]
    subprocess.run([tool("cc"), PROGRAMS / "idle.c", *link, "-o", tmp_path / "app/main"], check=True)
    (tmp_path / "lib/libpoll.so").symlink_to("/store/libpoll.so")
    return tmp_path


def test_libraries_inside_a_root(image):
    for path in ("/app/main", image / "app/main"):
        target = audit(path, root=image)
        assert [(f.object, f.symbol) for f in target.findings] == [("/lib/libpoll.so", "library_poll")]
        assert any("libc.so.6" in warning for warning in target.warnings)
    outside = audit(image / "app/main")
    assert (outside.findings, ["libpoll.so" in warning for warning in outside.warnings]) == ((), [True])


@pytest.mark.parametrize("program", ["gdb", "node", "python3"])
def test_libraries_are_the_loaders(program):
    from vdsoscope.commands.audit.loading.loader import Loader

    path = os.path.realpath(shutil.which(program, path="/usr/bin") or pytest.skip(f"needs {program}"))
    theirs = re.findall(r"(/\S+) \(0x", output_of("ldd", path))
    assert set(map(os.path.realpath, Loader(None).libraries(path)[0])) == set(map(os.path.realpath, theirs))


def test_a_script_leads_to_its_interpreter(tmp_path):
    (script := tmp_path / "script").write_text("#!/usr/bin/env -S -u X A=b date -u\r\n")
    assert (audit(script).interpreter, found(audit(script))) == (
        shutil.which("date"),
        found(audit(shutil.which("date"))),
    )


def test_a_process_with_a_deleted_program(tmp_path):
    shutil.copy(subject("on_request.c"), program := tmp_path / "program")
    with running(program, env={"LD_PRELOAD": subject("library.c", "-shared", "-fPIC")}) as child:
        program.unlink()
        assert {f.symbol for f in audit((), pid=child.pid).findings} == {"main", "library_poll"}


@pytest.mark.slow
def test_a_folder_goes_on_past_bad_files(tmp_path):
    for n, name in enumerate(("others.c", "idle.c", "read_clock.c", "timed.c")):
        shutil.copy(subject(name), tmp_path / str(n))
    (tmp_path / "cut").write_bytes((tmp_path / "0").read_bytes()[:3000])
    (tmp_path / "notes").write_text("not a program")
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "fifo")
    errors = {os.path.basename(t["path"]): t["error"] for t in report("audit", tmp_path)["targets"]}
    assert ("bytes are missing" in errors.pop("cut"), errors) == (True, dict.fromkeys("0123"))
    assert "/0 uses io_uring" in run("audit", tmp_path, "--fail-on", "io_uring,shared-data", status=1).stderr
    run("audit", tmp_path, "--fail-on", "shared-data", status=2)
    run("audit", tmp_path / "1", "--fail-on", "vdso")
    assert "regular file" in run("audit", tmp_path / "fifo", status=2).stderr
    assert "Did you mean io_uring" in run("audit", tmp_path, "--fail-on", "iouring", status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("machine", "stub", "reader"),
    [
        (0x8664, "4c8bd1 b855000000 f604250803fe7f01 7503 0f05 c3 cd2e c3", "8b04252003fe7f c3"),
        (0x14C, "b855000000 ba00104b77 ffd2 c22c00", "a12003fe7f c3"),
    ],
)
def test_a_windows_dll(tmp_path, machine, stub, reader):
    exports = {"NtCreateFile": stub, "GetTicks": reader, "Plain": "b801000000 c3"}
    (path := tmp_path / "test.dll").write_bytes(
        dll(machine, {name: bytes.fromhex(code) for name, code in exports.items()})
    )
    findings = audit(path).findings
    assert [(f.name, f.number) for f in findings if f.kind == "syscall"] == [("NtCreateFile", 0x55)]
    assert (BASE + TEXT, "GetTicks", "TickCount") in [
        (f.address, f.symbol, f.name) for f in findings if f.kind == "shared-data"
    ]
    path.write_bytes(path.read_bytes()[:5000])
    assert "truncated PE file" in run("audit", path, status=2).stderr


@pytest.mark.slow
def test_a_dll_of_an_unknown_machine(tmp_path):
    (path := tmp_path / "test.dll").write_bytes(dll(0x1234, {"Plain": b"\xc3"}))
    assert "architecture that audit does not support" in run("audit", path, status=2).stderr


@pytest.mark.slow
def test_nt_and_zw_are_one_stub(tmp_path):
    stubs = {"NtClose": bytes.fromhex("4c8bd1 b80f000000 0f05 c3")}
    (path := tmp_path / "ntdll.dll").write_bytes(dll(0x8664, stubs, aliases={"ZwClose": "NtClose"}))
    assert [(f.name, f.aliases, f.number) for f in audit(path).findings] == [("NtClose", ("ZwClose",), 0xF)]
    assert "Exports 1 syscall stub:" in run("audit", path).stdout
