"""A stepped call shows the instructions that gdb steps through, with values that add up."""

import errno
import os
import re
import subprocess
import sys
import time

import pytest

import vdsoscope
from tests.support import MACHINE, need_export, on_terminal, output_of, report, run, subject, tool, x86_only
from vdsoscope.arch import descriptor
from vdsoscope.arch.base import syscall_numbers
from vdsoscope.calls import FUNCTIONS, short_name
from vdsoscope.commands.disasm import path as stepped
from vdsoscope.commands.disasm.operands import Access, machine_of
from vdsoscope.commands.disasm.replay import replay
from vdsoscope.host.caller import Pointer
from vdsoscope.host.live import machine_vdso
from vdsoscope.host.stepping import record

# gdb is too slow to get through a seqlock, so it takes the one branch that decides on a retry at full speed. On x86 it
# also sets the counter a tenth of a second ahead, or a tick between two steps would put it behind `cycle_last`.
GDB_SCRIPT = """
import gdb
gdb.execute("break main")
gdb.execute("run")
start = int(gdb.parse_and_eval("(unsigned long) &{symbol}"))
gdb.execute(f"tbreak *{{start}}")
gdb.execute("continue")
seen = []
while abs(offset := gdb.selected_frame().pc() - start) < 0x4000 and len(seen) < 400:
    seen.append(offset)
    if offset == {retry}:
        gdb.execute(f"tbreak *{{start + {onward}}}")
        gdb.execute("continue")
    else:
        gdb.execute("stepi", to_string=True)
    if offset == {counter}:
        gdb.execute("set $rax += 1 << 28")
print("PATH", *seen)
"""


def nanoseconds(call):
    return call.outputs["tv_sec"] * 10**9 + call.outputs["tv_nsec"]


def read_by_name(result):
    notes = ", ".join(step.note for step in result.path if step.kind in ("vvar-access", "counter-read"))
    return {name: int(value, 0) for name, value in re.findall(r"(?:^|, )([^=]+?) = (\w+)", notes)}


def paths_of_both(clock, script):
    path = vdsoscope.disasm(f"clock_gettime:{clock}").path
    ours = [step.address - path[0].address for step in path]
    looks = [n for n, step in enumerate(path) if (step.note or "").startswith("seq =")]
    retry = onward = None
    if len(looks) > 1:
        branch = next(n for n in range(looks[-1], len(path)) if "taken" in (path[n].note or ""))
        retry, onward = ours[branch : branch + 2]
    symbol = "__kernel_clock_gettime" if MACHINE == "aarch64" else "__vdso_clock_gettime"
    counter = next((ours[n] for n, step in enumerate(path) if step.text.startswith("rdtsc")), None)
    script.write_text(GDB_SCRIPT.format(symbol=symbol, retry=retry, onward=onward, counter=counter))
    said = output_of("gdb", "-nx", "-batch", "-x", script, "--args", subject("read_clock.c"), clock, timeout=120)
    return ours, [int(word) for word in re.search(r"PATH (.*)", said)[1].split()]


@pytest.mark.slow
@pytest.mark.parametrize("clock", [1, 2, 6])
def test_gdb_steps_through_the_same_instructions(clock, tmp_path):
    for _ in range(8):  # now and then only one of the two calls carries a second, or meets the kernel's write
        ours, theirs = paths_of_both(clock, tmp_path / "steps.py")
        if ours == theirs:
            break
    assert ours == theirs
    assert len(ours) > 5


@pytest.mark.mostly_slow
@pytest.mark.parametrize("on_copy", [False, True])
@pytest.mark.parametrize("clock", [0, 1, 4, 6])
def test_the_values_add_up_to_the_true_time(abi, slow, clock, on_copy, monkeypatch):
    if on_copy:
        monkeypatch.setattr(stepped, "LIVE_ATTEMPTS", 0)
    before = time.clock_gettime_ns(clock)
    result = vdsoscope.disasm(f"clock_gettime:{clock}", abi=abi)
    call, terms = result.call, result.call.arithmetic
    assert before <= nanoseconds(call) <= time.clock_gettime_ns(clock)
    assert call.on_copy or not on_copy
    if slow and clock != 6:
        assert "clock_mode is 0" in call.reason
        return
    assert (call.syscalls, call.returned, terms.computed_ns) == ((), 0, nanoseconds(call))
    counts = [step.value for step in result.path if re.match(r"(raw\.)?seq =", step.note or "")]
    assert len(counts) >= 2
    assert len({count for count in counts if count != 1}) == 1  # a time namespace's is 1
    if clock != 6:
        read = read_by_name(result)
        assert terms.mult == read["raw.mult" if clock == 4 else "mult"]
        assert terms.paravirtual or terms.cycles == read["counter"]


def test_a_call_whose_data_changed_is_not_shown():
    vdso = machine_vdso()
    recording = next(filter(None, (record(vdso, "clock_gettime", (6, Pointer(0)), 500, True) for _ in range(5))))
    assert replay(vdso, recording, False)
    assert replay(vdso, recording._replace(data_after=bytes(len(recording.data_after))), False) is None
    assert record(vdso, "clock_gettime", (6, Pointer(0)), 5, False) is None


@pytest.mark.mostly_slow
@pytest.mark.parametrize("on_copy", [False, True])
def test_a_cpu_time_clock_turns_off_to_the_syscall(abi, on_copy, monkeypatch):
    monkeypatch.setattr(stepped, "LIVE_ATTEMPTS", int(not on_copy))
    result = vdsoscope.disasm("clock_gettime:process_cputime_id", abi=abi)
    marks = [step.kind or "decides" for step in result.path if step.decides or step.kind == "kernel-entry"]
    assert marks == ["decides", "kernel-entry"]
    assert (result.call.syscalls, result.call.arithmetic) == (("clock_gettime",), None)
    assert "cannot read CLOCK_PROCESS_CPUTIME_ID" in result.call.reason


@pytest.mark.slow
def test_a_clock_that_does_not_exist_gives_the_kernels_error():
    call = vdsoscope.disasm("clock_gettime:99").call
    assert (call.returned, call.outputs) == (-errno.EINVAL, {})


@pytest.mark.slow
def test_every_callable_export_runs(abi):
    names = {short_name(symbol.name) for symbol in vdsoscope.symbols(abi=abi).symbols} & FUNCTIONS.keys()
    before = int(time.time()) - 1
    calls = {name: vdsoscope.disasm(name, run=True, abi=abi).call for name in names}
    assert all(call.returned >= 0 for call in calls.values())
    assert before <= calls["gettimeofday"].outputs["tv_sec"] <= time.time()
    assert calls["clock_getres"].outputs["tv_nsec"] == round(time.clock_getres(1) * 1e9)
    assert (calls["clock_gettime"].clock, calls["clock_gettime"].clock_assumed) == ("CLOCK_MONOTONIC", True)
    assert "time" not in calls or before <= calls["time"].returned <= time.time()
    assert "getcpu" not in calls or calls["getcpu"].outputs["cpu"] in os.sched_getaffinity(0)


@pytest.mark.slow
def test_getrandom_shows_nothing_random():
    need_export("getrandom")
    first, second = (vdsoscope.disasm("getrandom", run=True) for _ in range(2))
    assert (first.call.returned, first.call.syscalls, first.call.outputs) == (32, (), {})
    assert len(first.path) > 500  # ChaCha20 has run
    # Two keys, and still the same values. Those with a note are addresses and the kernel's own data.
    plain = [[step.value or 0 for step in each.path if not step.note] for each in (first, second)]
    shown = [[value % 4096 for value in values] for values in plain]  # the state's address differs by whole pages
    assert shown[0] == shown[1]
    assert all(step.value < 2**48 or step.value > 2**64 - 4096 for step in first.path if step.value)
    text = on_terminal("disasm", "getrandom", "--run")
    assert re.search(r"\d+ instructions folded: .* up to \d+ times", text)
    assert len(text.splitlines()) < len(first.path) / 2


def test_in_a_time_namespace(slow):
    under = [tool("unshare"), "--user", "--map-root-user", "--time", "--monotonic", "100000"]
    if subprocess.run([*under, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a time namespace")
    before = time.monotonic_ns()
    data = report("disasm", f"clock_gettime:{6 if slow else 1}", under=under)
    terms = data["call"]["arithmetic"]
    assert terms["namespace_offset_ns"] == 100000 * 10**9
    assert before - 10**8 <= terms["computed_ns"] - terms["namespace_offset_ns"] <= time.monotonic_ns()
    assert any("a time namespace" in (step["note"] or "") for step in data["path"])


def test_the_last_screen_says_why_there_is_no_syscall():
    shown = on_terminal("disasm", "clock_gettime:MONOTONIC_COARSE")
    lines = re.sub(r"\x1b\[\d+m", "", shown).splitlines()
    assert "\x1b[36m" in shown
    assert max(map(len, lines)) <= 80
    assert all(words in "\n".join(lines[-23:]) for words in ("and 0 syscalls", "Why there is no syscall", "= sec + "))


@x86_only
def test_att_syntax():
    assert any("%r" in step["text"] for step in report("disasm", "time", "--run", "--syntax", "att")["path"])


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--run"], "needs a function"),
        (["clock_gettime:1", "--pid", "1"], "--pid cannot apply"),
        (["clock_gettime", "--run", "--file", "vdso.so"], "--file cannot apply"),
        (["gettimeofday:1"], "takes no clock"),
        (["clock_gettime:monotone"], "Did you mean CLOCK_MONOTONIC"),
        (["clock_gettime:"], "no clock"),
        (["0x7a3", "--run"], "no function"),
        (["clock_gettime:1", "--dot"], "--dot"),
    ],
)
def test_bad_requests(arguments, message):
    assert message in run("disasm", *arguments, status=2).stderr


def test_without_ptrace():
    under = [subject("sandboxed.c"), syscall_numbers(descriptor(MACHINE).syscalls)["ptrace"]]
    assert re.search(r"ptrace: SIGSYS\n.*seccomp", run("disasm", "clock_gettime:1", under=under, status=3).stderr)


@pytest.mark.slow
@x86_only
def test_without_the_counter(slow):
    if slow:
        pytest.skip("needs a clocksource that the vDSO can read")
    script = """
import ctypes, vdsoscope
from vdsoscope.host import helpers, stepping
start = stepping.start_probe
forbid = lambda: ctypes.CDLL(None).prctl(26, 2)  # PR_SET_TSC, PR_TSC_SIGSEGV
stepping.start_probe = helpers.start_probe = lambda *words, **options: start(*words, **options, preexec_fn=forbid)
print(vdsoscope.disasm("clock_gettime:6").call.returned)
vdsoscope.disasm("clock_gettime:1")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.stdout == "0\n"
    assert re.search(r"UnavailableError: .*forbidden to read the CPU's counter.*PR_SET_TSC", done.stderr)


@pytest.mark.parametrize(
    ("code", "value", "accesses"),
    [
        ("6ba840a9", 2011, [Access(1011, 8, False), Access(1019, 8, False)]),  # ldp x11, x10, [x3, #8]
        ("65204329", 2005, [Access(1027, 4, False), Access(1031, 4, False)]),  # ldp w5, w8, [x3, #0x18]
        ("607861f8", 2000, [Access(1003 + 8 * 1001, 8, False)]),  # ldr x0, [x3, x1, lsl #3]
        ("260000a9", 1006, [Access(1001, 8, True, 1006), Access(1009, 8, True, 1000)]),  # stp x6, x0, [x1]
        ("42e03bd5", 2002, []),  # mrs x2, cntvct_el0
        ("ff00046b", 1007, []),  # cmp w7, w4
        ("bf3903d5", None, []),  # dmb ishld
    ],
)
def test_aarch64_operands(code, value, accesses):
    insn = descriptor("aarch64").decode(bytes.fromhex(code), 0)
    effect = machine_of("aarch64").effect(insn, tuple(range(1000, 1034)), tuple(range(2000, 2034)))
    assert (effect.value, list(effect.accesses)) == (value, accesses)
