"""Each command gives the true answer under each kernel and setting."""

import re
import signal
import statistics

import pytest

import vdsoscope
from tests.commands.trace.python_frames import callers_in, innermost, own_stacks
from tests.guest.debian import kernel
from tests.guest.matrix import HABITS, SIGNALS, N
from tests.release.kept import RELEASES, changed_forms, load
from tests.support import table_of
from vdsoscope.listing.meaning.topics import SidePath

pytestmark = pytest.mark.guest
with_vdso = pytest.mark.where(holds=lambda guest: guest.has_vdso)
thorough = pytest.mark.where(holds=lambda guest: guest.thorough)
FINE = {f"CLOCK_{name}" for name in ("REALTIME", "MONOTONIC", "MONOTONIC_RAW", "BOOTTIME", "TAI")}
COARSE = {"CLOCK_REALTIME_COARSE", "CLOCK_MONOTONIC_COARSE"}


def check_verdicts(report, guest):
    fast = {c["clock"] for c in report["calls"] if c["function"] == "clock_gettime" and c["verdict"] == "user-space"}
    assert fast == (COARSE if guest.slow else COARSE | FINE)
    assert all(call["correct"] for call in report["calls"] if call["verdict"] != "not-called")


def check_counts(table, guest):
    assert table["clock_gettime:PROCESS_CPUTIME_ID"] == table["clock_gettime:99"] == (N, N)
    assert table["clock_gettime:MONOTONIC_COARSE"] == (2 * N, 0)
    wall = [table["clock_gettime:REALTIME"], table.get("gettimeofday", (0, 0))]
    assert tuple(map(sum, zip(*wall, strict=True))) == (2 * N, 2 * N * guest.slow)


@with_vdso
def test_verify(guest, seen):
    check_verdicts(seen.json("verify"), guest)
    check_verdicts(seen.json("namespace verify"), guest)
    assert {row["clock"] for row in seen.json("audit")["visible"]} & FINE == (FINE if guest.slow else set())
    assert all(symbol["fallbacks"] is not None for symbol in seen.json("symbols")["symbols"])


@with_vdso
def test_a_crash_behind_a_handler_is_explained(seen):
    crash = seen.json("where")["crash"]
    assert (crash["kind"], crash["calls"], crash["argument"]) == ("bad-pointer", ["clock_gettime"], 2)
    assert (crash["fault_address"], crash["reraised_as"]) == ("0x18", "SIGABRT")


@pytest.mark.where(holds=lambda guest: not guest.has_vdso)
def test_without_a_vdso(guest, seen):
    assert all("vdso=0" in seen.text(step, status=3) for step in ("verify", "vvar", "symbols", "audit"))
    report = seen.json("count")
    assert (report["watched"], "no vDSO" in report["not_watched"][0]["reason"]) == ([], True)


@pytest.mark.where(holds=lambda guest: guest.arch == "amd64")
def test_32_bit(guest, seen):
    if guest.has_i386_vdso:
        check_verdicts(seen.json("verify i386"), guest)
        check_counts(table_of(seen.json("count i386")["calls"]), guest)
        check_counts(table_of(seen.log("log i386")[1:-1]), guest)
    else:
        assert ("vdso32=0" if guest.runs_i386 else "ia32_emulation") in seen.text("verify i386", status=3)


@pytest.mark.where(holds=lambda guest: guest.tries_symbols)
def test_a_dump_with_symbols(guest, seen):
    written, read = seen.json("named dump"), seen.json("named info")
    assert written["functions"]
    assert written["sha256"] == read["sha256"]
    assert read["build_id"] in written["perf_commands"][0]


def test_doctor(guest, seen):
    unwell = guest.slow or not guest.has_vdso
    report = seen.json("doctor", status=unwell)
    assert (report["vdso"], report["clocksource"]["current"]) == (guest.has_vdso, guest.source)
    assert report["vsyscall"] == guest.setting("vsyscall", "none")
    if setting := guest.setting("pti") or guest.setting("kpti"):
        assert report["pti"] == (setting in ("on", "1"))
    assert isinstance(report["pti"], bool)
    findings = {finding["id"]: finding for finding in report["findings"]}
    assert [f["id"] for f in findings.values() if f["severity"] == "problem"] == [report["findings"][0]["id"]] * unwell
    if unwell:
        worst = report["findings"][0]
        assert guest.arguments.split()[0] in worst["message"]
        assert ("echo tsc" in worst["remedy"]) == (guest.slow and "tsc" in report["clocksource"]["available"])
        assert worst["message"].split(":")[-1] in seen.text("doctor text", status=1)
    assert (findings["trace"]["severity"] == "ok") == guest.has_vdso
    if guest.arch == "amd64":
        assert (findings["vdso32"]["severity"] == "warning") == (guest.setting("vdso32") == "0")


def check_stepped(report, guest):
    call, notes = report["call"], [step["note"] for step in report["path"]]
    assert (call["returned"], len(call["syscalls"])) == (0, guest.slow)
    if guest.slow:
        assert "clock_mode = 0" in notes
        assert guest.source in call["reason"]
    else:
        assert divmod(call["arithmetic"]["computed_ns"], 10**9) == tuple(call["outputs"].values())


@with_vdso
def test_a_stepped_call(guest, seen):
    check_stepped(seen.json("stepped"), guest)


@thorough
def test_the_short_listing_of_a_kernel_file_shows_what_its_guest_ran(guest, seen):
    listing = vdsoscope.disasm("clock_gettime", file=kernel(guest.arch, guest.version) / "vmlinuz")
    ran = {int(step["address"], 16) for step in seen.json("stepped")["path"]}
    code = [insn for function in listing.functions for insn in function.instructions if insn.address in ran]
    assert "counter-read" in {insn.kind for insn in code}
    assert {insn.side_path for insn in code} <= {None, SidePath.CARRY.value}


@thorough
def test_stepped_calls_of_other_kinds(guest, seen):
    shifted = seen.json("stepped in namespace")
    check_stepped(shifted, guest)
    assert guest.slow or shifted["call"]["arithmetic"]["namespace_offset_ns"] == 2000 * 10**9
    assert seen.json("stepped cpu time")["call"]["syscalls"] == ["clock_gettime"]
    if guest.has_i386_vdso:
        check_stepped(seen.json("stepped i386"), guest)
    if guest.version != "6.1":
        report = seen.json("stepped getrandom")
        assert (report["call"]["returned"], report["call"]["syscalls"]) == (32, [])
        assert len(report["path"]) > 500


@with_vdso
def test_vvar(guest, seen):
    for step in ("vvar", "known layout", "namespace vvar"):
        page = seen.json(step)
        assert page["validated"]
        assert ("BTF" in page["layout"], page["clock_mode"] == 0) == (step != "known layout", guest.slow)
        assert {check["clock"] for check in page["clocks"]} == (COARSE if guest.slow else COARSE | FINE)
        offsets = {"monotonic_ns": 1000 * 10**9 + 5, "boottime_ns": 2000 * 10**9}
        assert page["time_namespace"] == (offsets if "namespace" in step else None)
        assert (page["random_generator"] is None) == (guest.version == "6.1")
    assert "time-namespace" in seen.text("namespace doctor", status=guest.slow)
    assert "cycle_last" in seen.text("fields")


def test_maps(guest, seen):
    report = seen.json("maps")
    pages = {m["name"]: [page["readable"] for page in m["pages"]] for m in report["mappings"]}
    assert pages.pop("[vsyscall]", None) == {"xonly": [False], "emulate": [True]}.get(guest.setting("vsyscall"))
    if guest.has_vdso:
        assert all(pages.pop("[vdso]"))
        assert pages.pop("[vvar]") == [True] + [False] * (3 if guest.arch == "amd64" else 1)
    assert pages == {}


@with_vdso
def test_trace(guest, seen):
    check_counts(table_of(seen.json("count")["calls"]), guest)
    _, *calls, last = seen.log("log")
    check_counts(table_of(calls), guest)
    assert last["lost"] == 0
    assert {call["time_coarse"] for call in calls if call["clock"] == "CLOCK_REALTIME"} == {guest.slow}


@thorough
def test_trace_of_threads_and_children(guest, seen):
    for scenario, counts in (("threads", [1, 2, 3, 4]), ("forks", [1, 1, 1]), ("spawns", [1, 1, 1, 1])):
        rows = seen.json(scenario)["calls"]
        assert sorted((row["count"], row["fell_back"]) for row in rows) == [(n * N, n * N * guest.slow) for n in counts]
    assert table_of(seen.json("hidden")["calls"])["clock_gettime:MONOTONIC"] == (3 * N, 3 * N)
    if (guest.arch, guest.version) == ("arm64", "6.12"):
        return  # Debian's Go has a wrong GNU hash for the function, so with this image it makes syscalls
    rows = seen.json("go")["calls"]
    known = [row for row in rows if row["tid"]]  # on arm64, Go's signal handlers run where no thread can be told
    assert table_of(known)["clock_gettime:REALTIME"][0] // 10 == 8 * N


@thorough
def test_times_in_a_time_namespace_lie_within_the_run(guest, seen):
    times = [call["time_ns"] for call in seen.log("namespace log")[1:-1]]
    assert 0 <= min(times) <= max(times) <= seen["namespace log"]["ns"], times


@thorough
def test_attach(guest, seen):
    assert min(seen["attach"].pop("totals")) > 0
    assert seen["attach"] == {"restored": True, "status": 0, "problems": []}


@pytest.mark.where(holds=lambda guest: guest.tries_service)
def test_a_service_by_intervals(guest, seen):
    found = seen["service"]
    assert (sum(found["parts"]), found["whole"]["total"]) == (found["made"], found["made"])
    assert (found["whole"]["why_incomplete"], found["whole"]["cpu_ns"] > 0) == ([], True)
    assert {row["cost_ns"] is None for row in found["whole"]["calls"]} == {guest.source == "jiffies"}


@thorough
def test_an_injection_leaves_the_thread_as_it_was(guest, seen):
    slept, was_hooked = seen["undisturbed"]["sleep"]
    assert (float(slept) >= 1, was_hooked) == (True, True)  # the second before the attach counts
    others = [habit for habit in HABITS if habit != "sleep"]
    assert {habit: seen["undisturbed"][habit] for habit in others} == {habit: ["ok\n", True] for habit in others}


@thorough
def test_an_attach_finds_the_callers_of_first_calls_and_of_those_that_turn_slow(guest, seen):
    assert seen["first calls"] == [["first", 357, 50 if guest.arch == "amd64" else 0]]


@thorough
def test_green_threads_outlive_an_attach_and_a_killed_tracer(guest, seen):
    assert seen["green"] == {"answers": ["done\n", "ready\n"], "counted": True, "unmapped": True, "status": 0}


@thorough
def test_the_hook_takes_little_of_the_programs_stack(guest, seen):
    plain = [int(used) for used in seen.text("stack untraced").split()]
    for mode in guest.modes:
        traced = [int(used) for used in seen[f"stack {mode}"]["stdout"].split()]
        assert 0 < max(hooked - unhooked for hooked, unhooked in zip(traced, plain, strict=True)) <= 256


@thorough
def test_a_moved_vdso(guest, seen):
    for step in (f"moved {mode}" for mode in guest.modes):
        summary = seen.summary(step)
        assert seen[step]["stdout"] == "ok\n"
        assert summary["total"] == 20 or any(each["pid"] for each in summary["not_watched"])


@thorough
def test_a_crash_in_a_call(guest, seen):
    _, _, call, last = seen.log("crash", status=-signal.SIGSEGV)
    assert (call["clock"], call["result"], call["unfinished"]) == ("CLOCK_REALTIME_COARSE", None, True)
    assert [frame["symbol"] for frame in call["stack"][:2]] == ["doomed_call", "main"]
    assert (last["total"], last["lost"]) == (2, 0)


@thorough
@pytest.mark.parametrize("kind", ["profile", "rain"])
def test_backtraces_and_counts_under_signals(guest, seen, kind):
    for step in (f"{kind} {mode}" for mode in guest.modes):
        summary = seen.summary(step)
        good_rounds, calls = map(int, seen[step]["stdout"].split())
        assert (step, good_rounds, summary["total"], summary["lost"]) == (step, SIGNALS, calls, 0)


@pytest.mark.where(holds=lambda guest: guest.tries_yama)
def test_a_user_under_yama(guest, seen):
    as_user = seen.part("yama")
    assert as_user.summary("count")["total"] == 10
    assert as_user.text("watch") == "3 True\n0 True\n0\n"
    refusal = as_user.text("attach", status=125)
    assert "Yama" in refusal
    assert "ptrace_scope" in refusal
    assert [(row["caller"]["symbol"], row["count"]) for row in as_user.summary("daemon")["calls"]] == [("serve", 5)]


@thorough
def test_the_live_image_differs_from_its_kernels_file_only_by_alternatives(guest, seen):
    patched = (guest.arch, guest.version) != ("arm64", "6.1")
    report = seen.json("diff", status=patched)
    assert report["same_build"]
    assert {patch["kind"] for patch in report["patches"]} == ({"alternative"} if patched else set())


def test_bench(guest, seen):
    report = seen.json("bench")
    assert all((row["ns"] is None) != (row["reason"] is None) for row in report["results"])
    running = {row["mechanism"] for row in report["results"] if row["ns"] and row["mechanism"] != "sysenter"}
    expected = {"function-call", "libc", "syscall", "seccomp", "ptrace", "io_uring"}
    for names, there in (
        (["vdso"], guest.has_vdso or guest.has_i386_vdso),
        (["sud-allow", "sud-trap"], guest.arch == "amd64"),
        (["int80"], guest.runs_i386),
        (["kernel-vsyscall"], guest.has_i386_vdso),
        (["vsyscall"], guest.setting("vsyscall")),
    ):
        expected.update(names if there else ())
    assert running == expected
    if guest.source == "jiffies":  # timed by its ticks, rows would be far from their cycles at any one rate
        rates = [row["ns"] / row["cycles"] for row in report["results"] if row["ns"]]
        assert rates == pytest.approx([statistics.median(rates)] * len(rates), rel=0.05)
    assert ("PTI" in [each["name"] for each in report["mitigations"]]) == report["machine"]["pti"]
    assert len(report["indirect"] or ()) == 6 * guest.thorough


@pytest.mark.where(holds=lambda guest: guest.thorough or guest.setting("vsyscall") == "xonly")
def test_kernel_path(guest, seen):
    assert seen["instances"] == "nop"
    fine = seen.json("path clock_gettime:monotonic" if guest.thorough else "path gettimeofday")["functions"]
    assert any("ktime_get" in function["name"] for function in fine) if guest.slow else fine == []
    if guest.thorough:
        functions = {function["name"]: function for function in seen.json("path write")["functions"]}
        assert functions["ksys_write"]["depth"] < functions["vfs_write"]["depth"] < functions["write_null"]["depth"]
        assert (functions["vfs_write"]["ns"] is None) == (guest.version == "6.1")
        assert not any("getppid" in name for name in functions)
        assert "sys_clock_gettime" in seen.text("path clock_gettime:2")
        for release in RELEASES:  # tests/release cannot check this on a host without ftrace
            assert list(changed_forms(load(release / "kernel-path.json"), seen.json("path write"), r"\.ns$")) == []


@thorough
def test_audit_of_programs(guest, seen):
    targets = seen.json("audit others")["targets"]
    assert targets
    for target in targets:
        names = {finding["name"] for finding in target["findings"]}
        own = {"cntvct"} if guest.arch == "arm64" else {"rdtsc", "time"}
        unnamed = {"sched_getcpu"} if "static" in target["path"] else set()  # no vDSO call marks it there
        common = {"clock_gettime", "AT_SYSINFO_EHDR", "sched_getcpu", "io_uring_setup", "io_uring_enter", "getppid"}
        assert names | unnamed == common | own


def test_trace_all(guest, seen):
    calls = [call for call in seen.log("all")[1:-1] if call["function"] in ("clock_gettime", "getppid")]
    kind = "vdso" if guest.has_vdso else "syscall"
    assert [(c["kind"], c["fell_back"]) for c in calls] == [
        (kind, False),
        ("syscall", False),
        (kind, guest.has_vdso),
    ] * 3
    if guest.setting("vsyscall"):
        assert [(r["function"], r["count"]) for r in seen.json("vsyscalls")["calls"] if r["kind"] == "vsyscall"] == [
            ("time", N)
        ]


@pytest.mark.where(holds=lambda guest: guest.tries_python)
def test_trace_of_python(guest, seen):
    own = own_stacks(seen["python callers"]["stdout"])
    assert callers_in(seen.summary("python callers")) == innermost(own)
    assert re.search(r"<module>.*;repeat.*;called_back.*;\w*qsort.*;compare.* 100$", seen.text("python stacks"), re.M)


@thorough
def test_trace_of_callers_and_io_uring(guest, seen):
    assert {row["caller"]["symbol"] for row in seen.json("callers")["calls"]} <= {"read_clock", "in_thread"}
    assert seen.json("callers")["total"] == 10 * N
    go = [row["count"] for row in seen.json("go callers")["calls"] if row["caller"]["symbol"] == "main.poll"]
    assert go == ([] if (guest.arch, guest.version) == ("arm64", "6.12") else [4 * N] * 2)
    assert re.search(r"^_start;.*;main;.*clock_gettime:CLOCK_MONOTONIC \d+$", seen.text("folded"), re.M)
    for scenario, opcode in (("uring", "read"), ("polled", "unknown")):
        assert [(r["function"], r["count"]) for r in seen.json(scenario)["calls"] if r["kind"] == "io_uring"] == [
            (opcode, N)
        ]


@with_vdso
def test_vvar_of_a_process_in_a_time_namespace(seen):
    offsets = seen.json("vvar of a namespace")["time_namespace"]
    assert offsets == {"monotonic_ns": 1000 * 10**9 + 5, "boottime_ns": 2000 * 10**9}
