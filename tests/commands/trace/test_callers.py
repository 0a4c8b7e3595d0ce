"""Who makes the calls."""

import re
import shutil
import sys
from collections import Counter

import pytest

import vdsoscope
from tests.support import MACHINE, counted, logged, on_terminal, output_of, run, running, subject, x86_only

BUILDS = [("cc", flags) for flags in ((), ("-no-pie",), ("-static",), ("-O0",), ("-gdwarf-4", "-gz"))]
BUILDS += [("musl-gcc", ()), ("musl-gcc", ("-static",))]
BUILDS += [("cc", ("-m32",)), ("cc", ("-m32", "-static"))] if MACHINE == "x86_64" else []
builds = pytest.mark.parametrize(
    ("compiler", "flags"), BUILDS, ids=lambda each: each if isinstance(each, str) else " ".join(each)
)


def by_caller(*command, key="symbol"):
    totals = Counter()
    for row in counted("--by", "caller", *command)["calls"]:
        totals[row["caller"][key]] += row["count"]
    return totals


def folded(*command):
    lines = run("trace", "--format", "folded", *command).stderr.splitlines()
    return {stack: int(count) for stack, _, count in (line.rpartition(" ") for line in lines if line[0] != "#")}


@pytest.mark.slow
@builds
def test_the_caller_and_its_line_are_addr2lines(compiler, flags):
    program = subject("read_clock.c", *flags, compiler=compiler)
    (row,) = (row for row in counted("--by", "caller", program, 7)["calls"] if row["clock"] == "CLOCK_BOOTTIME")
    caller = row["caller"]
    assert (row["count"], caller["symbol"], caller["object"]) == (1, "main", program)
    assert output_of("addr2line", "-e", program, caller["address"]).split()[0] == f"{caller['file']}:{caller['line']}"


@pytest.mark.slow
@builds
def test_stripped_gives_the_same_address(compiler, flags, tmp_path):
    program = subject("read_clock.c", *flags, compiler=compiler)
    output_of("strip", "-o", tmp_path / "stripped", program)
    (named,), (bare,) = (
        [row["caller"] for row in counted("--by", "caller", path, 7)["calls"] if row["clock"] == "CLOCK_BOOTTIME"]
        for path in (program, tmp_path / "stripped")
    )
    assert (bare["symbol"], bare["file"], bare["address"]) == (None, None, named["address"])


@pytest.mark.slow
@builds
def test_stacks_through_threads_and_signal_handlers(compiler, flags):
    program = subject("calls.c", *flags, compiler=compiler)
    stacks = folded(program, "threads", 100)
    assert sum(count for stack, count in stacks.items() if "in_thread" in stack) == 1000
    assert compiler != "cc" or not any("unwound" in stack for stack in stacks)
    stacks = folded(program, "signals", 100_000)
    assert sum(stacks.values()) == 100_000
    handled = [stack for stack in stacks if "on_alarm" in stack]
    assert handled
    # A signal that interrupts the hook ends the stack there.
    assert all(re.search("main;.*on_alarm", stack) or "unwound" in stack for stack in handled)


@pytest.mark.slow
@builds
def test_a_stack_goes_on_through_a_signal_frame(compiler, flags):
    stacks = {
        stack.rpartition("CLOCK_")[2]: stack for stack in folded(subject("handlers.c", *flags, compiler=compiler))
    }
    assert re.search(";main;send_signal;.+;on_plain;read_clock;", stacks["BOOTTIME"])
    assert re.search(";main;send_signal;.+;on_detailed;read_clock;", stacks["TAI"])
    assert re.search(";main;trap_at_once[^;]*;[^;]+;on_trap;read_clock;", stacks["MONOTONIC_RAW"])


@pytest.mark.slow
def test_cxx():
    assert by_caller(subject("chrono.cpp"), 100) == {"app::stamp(long)": 200, "app::Poller::poll(long)": 100}


@pytest.mark.slow
def test_rust():
    assert by_caller(subject("now.rs"), 100) == {"now::poll": 100}


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("-ldflags=-s -w",), ("-buildmode=pie",)])
def test_go(flags):
    rows = [row for row in counted("--by", "caller", subject("now.go", *flags), 50_000)["calls"] if row["count"] > 9999]
    assert [(r["count"], r["caller"]["symbol"], r["caller"]["line"]) for r in rows] == [(200_000, "main.poll", 17)] * 2
    whole = r"runtime.goexit;.*main.poll;time.Now;time.now;clock_gettime:CLOCK_REALTIME"
    assert [n for stack, n in folded(subject("now.go", *flags), 100).items() if re.fullmatch(whole, stack)] == [400]


@pytest.mark.slow
def test_libraries_that_come_and_go_at_one_address(tmp_path):
    first, second = (subject("library.c", "-shared", "-fPIC", f"-Wl,--build-id=0x{digit * 40}") for digit in "12")
    shutil.copy(second, gone := tmp_path / "second.so")
    script = f"{subject('plugins.c')} {first} {gone} {first}; rm {gone}"
    assert by_caller("-e", "clock_gettime", "sh", "-c", script, key="object") == {first: 40, str(gone): 20}


@pytest.mark.slow
def test_forked_children_that_load_different_libraries_at_one_address():
    first, second = (subject("library.c", "-shared", "-fPIC", f"-Wl,--build-id=0x{digit * 40}") for digit in "12")
    assert by_caller(subject("sites.c"), "forks", first, second, first, key="object") == {first: 40, second: 20}


@pytest.mark.slow
@x86_only
def test_code_that_is_replaced_behind_the_loaders_back():
    first, second = (
        subject("bare_library.c", "-shared", "-Wl,-e,entry", f'-DREGISTER="{register}"') for register in ("rcx", "rdx")
    )
    assert by_caller(subject("sites.c"), "mapped", first, second, first, key="object") == {first: 40, second: 20}


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("-m32",)] if MACHINE == "x86_64" else [()])
def test_callers_at_one_place_on_the_stack_are_told_apart(flags):
    program = subject("sites.c", *flags)
    names = ["first", "second", "third", "fourth", "fifth", "sixth"]
    assert by_caller(program, "crowd") == {name: 100 * n for n, name in enumerate(names, 1)}
    assert by_caller(program, "stale") == {"deep": 100, "shallow": 200}


def test_a_program_that_is_emptied_afterwards(tmp_path):
    shutil.copy(subject("read_clock.c"), program := tmp_path / "program")
    assert by_caller("sh", "-c", f"{program} 7; : >{program}") == {"main": 1}


@pytest.mark.slow
def test_a_stack_a_call():
    _, (call,), _ = logged("-k", subject("read_clock.c"), 7)
    assert ([frame["symbol"] for frame in call["stack"]][1::3], call["stack_complete"]) == (["main", "_start"], True)
    assert re.search(
        r"\n > \S+\(main\) \[0x\w+\] \S+read_clock.c:\d+\n", run("trace", "-k", subject("read_clock.c"), 7).stderr
    )


@pytest.mark.slow
def test_an_attached_process():
    with running(subject("busy.c")) as child:
        report = vdsoscope.trace(pid=child.pid, duration=1, by="caller")
        assert child.poll() is None
    named = sum(
        row.count for row in report.calls if row.caller.symbol in ("spin", "read_clock", "on_signal", "once", "churn")
    )
    assert named > 0.9 * report.total > 0


@pytest.mark.slow
def test_live_rates_on_a_terminal():
    shown = on_terminal(
        "trace", "-c", sys.executable, "-c", "import time\nend = time.time() + 2\nwhile time.time() < end: pass"
    )
    assert re.search(r"[1-9][\d,]+ calls in \d\.\d s, now [\d,]+ a second", shown)


@pytest.mark.slow
def test_a_stack_that_is_skipped_whole_was_still_unwound():
    assert set(by_caller("--skip", "*", "--", subject("read_clock.c", "-static"), 7)) == {"_start"}
