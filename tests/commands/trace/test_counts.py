"""Exact counts, for every kind of program."""

import signal
import sys

import pytest

import vdsoscope
from fixtures.subjects import PROGRAMS
from tests.support import counted, logged, need_export, subject, table_of, tool, without_privilege

MONOTONIC = "clock_gettime:MONOTONIC"
N = 20_000


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("scenario", "n", "expected"),
    [
        ("loop", N, N), ("threads", N, 10 * N), ("forks", N, 3 * N), ("spawns", N, 4 * N), ("signals", 20 * N, 20 * N),
        ("many_threads", 5000, 15_000), ("many_children", 2500, 7500), ("filtered", N, N), ("not_dumpable", N, 13 * N),
    ],
)  # fmt: skip
def test_scenarios(calls, scenario, n, expected, slow):
    data = counted(calls, scenario, n, under=without_privilege())
    assert (data["table"][MONOTONIC], data["stdout"], data["lost"]) == ((expected, expected * slow), "ok\n", 0)
    assert not [each for each in data["not_watched"] if each["pid"]]


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["threads", "spawns", "signals", "mixed"])
def test_the_log_has_what_was_counted(calls, scenario):
    _, lines, last = logged(calls, scenario, N)
    assert (table_of(lines), last["lost"]) == (counted(calls, scenario, N)["table"], 0)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("cc", ["-fno-plt"]), ("cc", ["-static", "-s"]), ("musl-gcc", []), ("musl-gcc", ["-static"])],
)
def test_ways_to_link(compiler, flags):
    assert counted(subject("calls.c", *flags, compiler=compiler), "threads", N)["table"][MONOTONIC][0] == 10 * N


@pytest.mark.mostly_slow
def test_fallbacks_are_observed(calls, slow):
    table = counted(calls, "mixed", 100)["table"]
    assert table["clock_gettime:PROCESS_CPUTIME_ID"] == table["clock_gettime:99"] == (100, 100)
    assert table["clock_gettime:MONOTONIC_COARSE"] == (200, 0)
    assert table.get("gettimeofday", (100,))[0] == 100  # a 32-bit glibc makes it a clock_gettime
    both = 100 * (2 - ("gettimeofday" in table))
    assert table["clock_gettime:REALTIME"] == (both, both * slow)


@pytest.mark.mostly_slow
def test_a_program_that_finds_the_vdso_itself(calls, abi):
    table = counted(calls, "direct", N)["table"]
    exported = {s.name.removeprefix("__vdso_") for s in vdsoscope.symbols(abi=abi).symbols} & {"time", "getcpu"}
    assert {name: count for name, (count, _) in table.items()} == dict.fromkeys(
        [*exported, "clock_gettime:BOOTTIME"], N
    )


def test_dlopen():
    script = "import ctypes as c; v = c.CDLL('linux-vdso.so.1'); b = c.create_string_buffer(16)\n"
    script += (
        "f = getattr(v, '__vdso_clock_gettime', None) or v['__kernel_clock_gettime']\nfor _ in range(999): f(11, b)"
    )
    assert counted(sys.executable, "-c", script)["table"]["clock_gettime:TAI"][0] == 999


def test_getrandom_and_never_its_bytes():
    need_export("getrandom")
    _, (query, first, *rest), _ = logged(subject("calls.c"), "random_bytes", 100)
    assert (query["value"], first["value"], first["fell_back"]) == ({"query": True}, {"length": 24, "flags": 0}, True)
    assert len(rest) == 98
    assert sum(call["fell_back"] for call in rest) <= 1


@pytest.mark.mostly_slow
def test_strict_seccomp(calls):
    _, lines, last = logged(calls, "strict", 1000)
    assert (len(lines), last["exit_status"], {line["time_coarse"] for line in lines}) == (1000, 0, {True})


@pytest.mark.mostly_slow
def test_counts_survive_sigkill(calls):
    data = counted(calls, "killed", N, status=-signal.SIGKILL)
    assert (data["table"][MONOTONIC][0], data["exit_status"]) == (N, 137)


@pytest.mark.mostly_slow
def test_by_thread_and_process(calls):
    rows = counted("--by", "thread", calls, "threads", N)["calls"]
    assert sorted(row["count"] for row in rows) == [N, 2 * N, 3 * N, 4 * N]
    assert (len({row["tid"] for row in rows} - {None}), len({row["pid"] for row in rows})) == (4, 1)
    rows = counted("--by", "process", "sh", "-c", f"{calls} forks {N}; true")["calls"]
    assert ([row["count"] for row in rows], len({row["pid"] for row in rows})) == ([N] * 3, 3)


@pytest.mark.slow
@pytest.mark.parametrize("mode", [(), ("--by", "thread")])
def test_go_under_its_profiler(mode):
    data = counted(*mode, subject("now.go"), 200_000)
    assert 0 <= data["table"]["clock_gettime:REALTIME"][0] - 800_000 < 10  # the profiler reads it too
    assert not mode or all(row["tid"] for row in data["calls"])


@pytest.mark.slow
def test_go_logged():
    _, lines, last = logged("-e", "clock_gettime", subject("now.go"), 20_000)
    assert (table_of(lines)["clock_gettime:REALTIME"][0] // 10, last["lost"]) == (8000, 0)


def test_rust():
    assert counted(subject("now.rs"), N)["table"][MONOTONIC][0] == N


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("command", "call"),
    [
        (
            (sys.executable, "-c", "import sys, time\nfor _ in range(int(sys.argv[1])): time.time()"),
            "clock_gettime:REALTIME",
        ),
        (("node", "-e", "for (let i = 0; i < +process.argv[1]; i++) Date.now()"), "gettimeofday"),
        (("java", PROGRAMS / "Now.java"), "clock_gettime:REALTIME"),
    ],
    ids=["python", "node", "java"],
)
def test_runtimes(command, call):
    few, many = (counted(tool(command[0]), *command[1:], n)["table"][call][0] for n in (1, 100_001))
    assert abs(many - few - 100_000) <= (0 if "-c" in command else 200)  # their own threads keep time as well


@pytest.mark.mostly_slow
def test_filter(calls):
    data = counted("-e", "trace=__vdso_clock_gettime", calls, "mixed", 10)
    assert {name.partition(":")[0] for name in data["table"]} == {"clock_gettime"}
    assert "gettimeofday" in [each["name"] for each in data["not_watched"]]
    assert not [name for name in counted("-e", "!clock_gettime", calls, "mixed", 10)["table"] if "gettime:" in name]


def test_no_vdso(calls):
    data = counted("--no-vdso", "sh", "-c", f"{calls} forks 100")
    assert data["table"][MONOTONIC] == (300, 300)


def test_the_api(tmp_path):
    report = vdsoscope.trace([subject("calls.c"), "loop", "7"], log=tmp_path / "log")
    assert [(row.function, row.clock, row.count) for row in report.calls] == [("clock_gettime", "CLOCK_MONOTONIC", 7)]
    assert len((tmp_path / "log").read_text().splitlines()) == 9
