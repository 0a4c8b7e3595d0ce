"""Times, costs and intervals."""

import ctypes
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest

import vdsoscope
from tests.commands.trace.watching import ask, attached, program
from tests.support import COMMAND, counted, output_of, run, running, subject, wait_for

FIGURES = ("count", "fell_back", "cost_ns", "slow_cost_ns")
BURN = "import time\nwhile time.process_time() < 0.3: sum(range(10000))\nprint(time.process_time_ns())"


def sums(reports):
    totals = Counter()
    for report in reports:
        totals.update({key: report[key] for key in ("total", "elapsed_ns", "cpu_ns")})
        for row in report["calls"]:
            what = (row["function"], row["clock"], row["pid"], row["tid"], str(row["caller"]))
            totals.update({(what, figure): row[figure] or 0 for figure in FIGURES})
    return +totals


def cpu_ns_of(pid):
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return time.clock_gettime_ns(clock.value)


def assert_intervals_add_up(text):
    *parts, whole = map(json.loads, text.splitlines())
    assert [each["interval"] for each in (*parts, whole)] == [*range(1, len(parts) + 1), None]
    assert {part["exit_status"] for part in parts} == {None}
    assert sums(parts) == sums([whole])
    return parts, whole


@pytest.mark.slow
def test_the_cpu_time_is_what_the_processes_say_of_themselves():
    data = counted("sh", "-c", '"$0" -c "$1"; "$0" -c "$1"; sleep 0.2', sys.executable, BURN)
    own = sum(map(int, data["stdout"].split()))
    assert 0.95 * own < data["cpu_ns"] < 1.5 * own
    assert data["elapsed_ns"] > 0.95 * own + 2 * 10**8


def test_an_attach_has_only_the_cpu_time_spent_meanwhile():
    with running(subject("on_request.c")) as child:
        ask(child, 10_000_000)
        before = cpu_ns_of(child.pid)
        report = vdsoscope.trace(pid=child.pid, duration=0.1)
        meanwhile = cpu_ns_of(child.pid) - before
    assert report.cpu_ns <= meanwhile < before
    assert report.elapsed_ns >= 10**8


@pytest.mark.slow
def test_rows_have_costs_and_the_summary_opens_with_them(calls, slow):
    rows = {row["clock"]: row for row in counted("-e", "clock_gettime", calls, "mixed", 1000)["calls"]}
    fine, coarse = rows["CLOCK_REALTIME"], rows["CLOCK_MONOTONIC_COARSE"]
    assert 0 < coarse["cost_ns"] == coarse["slow_cost_ns"] < fine["slow_cost_ns"]
    assert slow or 0 < fine["cost_ns"] < fine["slow_cost_ns"]
    text = run("trace", "-c", calls, "loop", 10**6).stderr
    assert re.match(r".*: this program spends about [\d.]+% of its CPU time on 1,000,000 clock reads", text)
    assert ("estimates" in text, "hpet" in text) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [[], ["--by", "thread"], ["--by", "process,caller"]], ids=" ".join)
def test_intervals_add_up_while_workers_come_and_go(abi, keys, tmp_path):
    command = [*COMMAND, "trace", "--interval", "0.01", "--json", "-o", tmp_path / "lines", *keys]
    with running(*command, program("service.c", abi), "3", "500", "churn") as master:
        ask(master, "open")
        wait_for(lambda: (tmp_path / "lines").read_text().count('"count"') > 30)
        calls = int(ask(master, "close"))
        master.stdin.close()
        assert master.wait(60) == 0
    parts, whole = assert_intervals_add_up((tmp_path / "lines").read_text())
    assert (whole["total"], whole["why_incomplete"]) == (calls, [])
    assert sum(part["total"] > 0 for part in parts) > 1


@pytest.mark.slow
def test_intervals_add_up_when_signals_take_calls_back():
    done = run("trace", "--interval", 0.01, "--json", subject("interrupted.c", "-fexceptions"), "profile", 100)
    assert assert_intervals_add_up(done.stderr)[1]["total"] == int(done.stdout.split()[-1])


@pytest.mark.slow
def test_intervals_in_text():
    with running(*COMMAND, "trace", "--interval", "0.05", subject("on_request.c"), stderr=subprocess.PIPE) as child:
        ask(child, 1)
        text = ""
        while "--- interval 2: " not in text:
            line = child.stderr.readline()
            assert line, text
            text += line
        ask(child, 1)
        child.stdin.close()
        text += child.stderr.read()
        assert child.wait(60) == 0
    assert re.search(r"--- interval 1: .*--- interval 2: .*--- the whole run ---.*these 2 calls", text, re.S)


@pytest.mark.slow
def test_intervals_in_python():
    """The caller cannot see an interval end before the result, so the pause grows until it has held one."""
    for pause in (0.2, 2, 20):
        whole = vdsoscope.trace(["sh", "-c", f"date; sleep {pause}; date"], interval=0.05, stdout=subprocess.DEVNULL)
        assert sum(part.total for part in whole.intervals) == whole.total == 2
        if len(whole.intervals) > 1:
            return
    pytest.fail("no interval ended while the command ran")


def test_intervals_go_to_the_callback_in_order(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    heard = []

    def on_interval(part):
        heard.append(part.interval)
        if len(heard) == 2:
            fifo.write_text("the command may end\n")

    assert (
        vdsoscope.trace(["sh", "-c", 'read line <"$0"', str(fifo)], interval=0.01, on_interval=on_interval).intervals
        == ()
    )
    assert heard == list(range(1, len(heard) + 1))


def test_a_reader_that_does_not_read_holds_up_no_process():
    """Each ended thread is a notification for Python, which is stuck in a write."""
    command = [*COMMAND, "trace", "--interval", "0.01", "--json", "--by", "thread", subject("calls.c")]
    with subprocess.Popen(
        [*command, "many_threads", "1"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, pipesize=4096
    ) as tracer:
        assert tracer.stdout.readline() == "ok\n"
        assert_intervals_add_up(tracer.stderr.read())


def test_an_attach_ends_quietly_when_its_reader_has_gone():
    with running(subject("on_request.c")) as child:
        command = [*COMMAND, "trace", "--interval", "0.01", "--json", "-p", str(child.pid)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
            assert json.loads(tracer.stderr.readline())["interval"] == 1
            tracer.stderr.close()
            assert tracer.wait(60) == 0
        ask(child, 1)


@pytest.mark.slow
def test_metrics_pass_promtool_whatever_the_names():
    text = run("trace", "--format", "prometheus", "--by", "thread,caller", subject("named_threads.c")).stderr
    output_of("promtool", "check", "metrics", input=text)
    assert sorted(re.findall(r"^vdsoscope_trace_calls_total\{.*\} (\d+)$", text, re.M)) == ["1", "3", "5"]
    assert 'MONOTONIC"} 9\n' in vdsoscope.to_prometheus(vdsoscope.trace(subject("named_threads.c")))


@pytest.mark.slow
def test_a_file_of_metrics_is_replaced_whole_and_holds_totals(tmp_path):
    path = tmp_path / "vdso.prom"
    with running(subject("on_request.c")) as child:
        command = [*COMMAND, "trace", "--format", "prometheus", "--interval", "0.01", "-o", path, "-p", str(child.pid)]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as tracer:
            try:
                wait_for(path.exists)
                with open(path) as first:
                    for total in (4, 8):
                        ask(child, 4)
                        wait_for(lambda total=total: f'MONOTONIC"}} {total}\n' in path.read_text())
                    kept = first.read()
            finally:
                tracer.send_signal(signal.SIGINT)
    assert (kept.endswith("vdsoscope_trace_gaps 0\n"), "calls_total" in kept) == (True, False)
    assert "\nvdsoscope_trace_complete 1\n" in kept
    assert (tracer.returncode, os.listdir(tmp_path)) == (0, [path.name])


def test_max_calls_on_an_attach():
    with (
        running(subject("on_request.c")) as child,
        attached("count", child.pid, options=["--max-calls", "2"], status=1),
    ):
        ask(child, 3)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("options", ["--interval 0", "--interval 0.0001", "--interval nan", "--max-calls -1"])
def test_out_of_range(options):
    assert "out of range" in run("trace", *options.split(), "true", status=125).stderr


def test_max_calls_does_not_pass_when_the_reader_cuts_an_attach_short():
    with running(subject("on_request.c")) as child:
        command = [*COMMAND, "trace", "--interval", "0.01", "--max-calls", "5", "--json", "-p", str(child.pid)]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as tracer:
            tracer.stderr.readline()
            tracer.stderr.close()
            assert tracer.wait(60) == 1


def test_a_commands_duration_counts_from_its_start():
    report = vdsoscope.trace(["sleep", "1"], duration=0.05, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    assert (report.elapsed_ns >= 5 * 10**7, report.complete) == (True, True)


def test_callers_are_found_while_an_interval_is_stuck():
    """The program calls only once the first interval is being delivered, and that waits for the program."""
    (input_end, our_input), (our_output, output_end) = os.pipe(), os.pipe()
    with (
        open(our_input, "w") as commands,
        open(our_output) as answers,
        open(input_end) as i,
        open(output_end, "w") as o,
    ):

        def on_interval(part):
            if part.interval == 1:
                print(3, file=commands)
                commands.close()
                assert (answers.readline(), answers.readline()) == ("ready\n", "done\n")

        options = {"by": "caller", "interval": 0.01, "on_interval": on_interval, "stdin": i, "stdout": o}
        report = vdsoscope.trace(subject("on_request.c"), **options)
    assert [(row.caller.symbol, row.count) for row in report.calls] == [("main", 3)]
