"""Real cores, the kernel's and gdb's."""

import gzip
import os
import resource
import subprocess
import sys

import pytest

import vdsoscope
from tests.support import MACHINE, core_in, need_export, on_terminal, output_of, report, run, running, subject, x86_only


def allow_cores():
    resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)


def core_of(folder, *command, **options):
    done = subprocess.run(command, cwd=folder, preexec_fn=allow_cores, capture_output=True, timeout=120, **options)
    assert done.returncode < 0, done.stderr
    return core_in(folder)


def crashing(abi=MACHINE):
    return subject("crashing.c", *["-m32"] * (abi == "i386"))


@pytest.fixture
def crash(abi, tmp_path):
    return lambda *words: vdsoscope.where(file=core_of(tmp_path, crashing(abi), *words)).crash


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("way", "call", "argument"),
    [
        ("timespec", "clock_gettime", 2),
        ("thread", "clock_gettime", 2),
        ("resolution", "clock_getres", 2),
        ("timeval", "gettimeofday", 1),
        ("timezone", "gettimeofday", 2),
        ("read-only", "time", 1),
        ("wild", "time", 1),
        ("node", "getcpu", 2),
        ("buffer", "getrandom", 1),
        ("long-buffer", "getrandom", 1),
        ("state", "getrandom", 4),
    ],
)
def test_a_bad_pointer_is_traced_to_its_argument(abi, crash, slow, way, call, argument):
    need_export(call, abi)
    if slow and way == "timeval":
        pytest.skip("needs a clocksource that the vDSO can read")
    found = crash(way)
    assert (found.kind, found.calls, found.argument, found.in_vdso) == ("bad-pointer", (call,), argument, True)
    assert ("is not writable" if way == "read-only" else "nothing is mapped") in found.cause
    assert "crashing" in found.caller


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("way", "kind", "syscall"),
    [("fallback", "seccomp", "clock_gettime"), ("data", "missing-data-page", None), ("elsewhere", "elsewhere", None)],
)
def test_other_causes(crash, way, kind, syscall):
    found = crash(way)
    assert (found.kind, found.syscall, found.argument) == (kind, syscall, None)
    assert found.calls == (() if way == "elsewhere" else ("clock_gettime",))


@pytest.mark.mostly_slow
@x86_only
def test_a_forbidden_counter(crash, slow):
    if slow:
        pytest.skip("needs a clocksource that the vDSO can read")
    assert crash("counter").kind == "forbidden-counter"


@pytest.mark.slow
@x86_only
@pytest.mark.parametrize(("way", "kind"), [("stack", "bad-stack"), ("headers", "unknown")])
def test_a_bad_stack_and_a_wild_jump(tmp_path, way, kind):
    core = core_of(tmp_path, crashing(), way)
    assert report("where", core)["crash"]["kind"] == kind
    assert ("unknown" in run("where", core).stdout) == (kind == "unknown")


@pytest.mark.slow
@x86_only
def test_the_vsyscall_page(tmp_path):
    found = vdsoscope.where(file=core_of(tmp_path, crashing(), "vsyscall")).crash
    assert found.kind == ("vsyscall" if vdsoscope.maps().vsyscall == "none" else "bad-pointer")
    assert (found.calls, found.in_vdso) == (("time",), False)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("handler", "last"), [("abort", "SIGABRT"), ("alternate", "SIGABRT"), ("raise", "SIGSEGV")])
def test_a_handler_passes_the_fault_on(crash, handler, last):
    found = crash("timespec", handler)
    assert (found.kind, found.signal_name, found.fault_address) == ("bad-pointer", "SIGSEGV", 24)
    assert found.reraised_as == last


@pytest.mark.mostly_slow
def test_a_fault_elsewhere_is_found_behind_a_handler_without_siginfo(crash):
    found = crash("elsewhere", "plain")
    assert (found.kind, found.signal_name, found.reraised_as) == ("elsewhere", "SIGSEGV", "SIGABRT")
    assert "crashing" in found.location


@pytest.mark.mostly_slow
def test_a_fault_that_was_survived_is_not_blamed(abi, crash):
    found = crash("timespec", "recover")
    assert (found.signal_name, found.kind) == ("SIGABRT", "sent" if abi == "i386" else "elsewhere")


@pytest.mark.mostly_slow
@x86_only
def test_a_fault_that_left_no_frame_is_not_denied(crash):
    found = crash("timespec", "panic")
    assert (found.kind, found.cause) == ("unknown", None)
    assert "accessing address 0x18" in found.remark


@pytest.mark.mostly_slow
@pytest.mark.parametrize("command", [("trace", "-c"), ("warp", "--offset", "1d")], ids=["trace", "warp"])
@pytest.mark.parametrize(("way", "kind"), [("timespec", "bad-pointer"), ("fallback", "seccomp")])
def test_our_own_patches_hide_nothing(abi, tmp_path, command, way, kind):
    core = core_of(tmp_path, sys.executable, "-m", "vdsoscope", *command, "--", crashing(abi), way)
    result = vdsoscope.where(file=core)
    assert (result.crash.kind, result.crash.calls) == (kind, ("clock_gettime",))
    (found,), (untraced,) = result.places, vdsoscope.where(result.places[0].address, abi=abi).places
    assert (found.block, found.exports) == (untraced.block, untraced.exports)
    assert [insn.text for insn in found.around] == [insn.text for insn in untraced.around]


def test_pythons_faulthandler(tmp_path):
    script = "import ctypes; ctypes.CDLL(None).clock_gettime(6, 8)"
    found = vdsoscope.where(file=core_of(tmp_path, sys.executable, "-X", "faulthandler", "-c", script)).crash
    assert (found.kind, found.argument, found.reraised_as) == ("bad-pointer", 2, "SIGSEGV")


@pytest.mark.slow
def test_a_handler_that_waits_for_another_thread_to_abort(crash):
    found = crash("timespec", "delegate")
    assert (found.kind, found.argument, found.reraised_as) == ("bad-pointer", 2, "SIGABRT")


@pytest.mark.slow
def test_gdbs_core_agrees_with_its_backtrace(abi, tmp_path):
    commands = ["-ex", "run", "-ex", "bt 1", "-ex", f"gcore {tmp_path}/core"]
    environment = {**os.environ, "DEBUGINFOD_URLS": ""}
    said = output_of("gdb", "-nx", "-batch", *commands, "--args", crashing(abi), "thread", timeout=120, env=environment)
    crashed = vdsoscope.where(file=tmp_path / "core")
    assert (crashed.crash.kind, crashed.crash.argument, crashed.crash.fault_address) == ("bad-pointer", 2, 24)
    frame = next(line for line in said.splitlines() if line.startswith("#0"))
    assert vdsoscope.where(frame, file=tmp_path / "core").places == crashed.places


@pytest.mark.slow
def test_a_core_of_a_running_process_has_no_crash(tmp_path):
    with running(subject("idle.c")) as child:
        output_of("gcore", "-o", tmp_path / "core", child.pid, timeout=120)
    assert "no crash" in run("where", tmp_path / f"core.{child.pid}").stdout


@pytest.mark.slow
def test_the_text_fits_and_a_core_may_be_compressed_or_large(tmp_path):
    core = core_of(tmp_path, crashing(), "timespec")
    (packed := tmp_path / "packed").write_bytes(gzip.compress(core.read_bytes(), 1))
    os.truncate(core, 1 << 30)
    assert report("where", packed)["crash"] == report("where", "--file", core)["crash"]
    shown = on_terminal("where", core, NO_COLOR="1")
    assert shown.startswith("The crash was in the vDSO.")
    assert "argument 2" in " ".join(shown.split())
    assert max(len(line) for line in shown.splitlines() if "/" not in line) <= 80
