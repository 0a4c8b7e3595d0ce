"""Titles, the meaning of CPU, and the file of -o."""

import json
import os
import stat
import sys

import pytest

import vdsoscope
from tests.commands.top.sampling import access, as_a_user, let_run, need_the_kernel, row_of, sampling, spender, spending
from tests.commands.top.test_output import live
from tests.commands.trace.watching import ask
from tests.support import on_terminal, output_of, run, running, subject, wait_for

SECRET = "--password=\x1b]0;sesame\x07\n[b]"
ESCAPED = "--password=\\x1b]0;sesame\\x07\\n[b]"
# It overwrites its arguments and pads them, as nginx does.
RETITLING = """if True:
    start, end = map(int, open("/proc/self/stat").read().split()[47:49])
    print("ready", flush=True)
    title = input()
    __import__("ctypes").memmove(start, title.encode().ljust(end - start, b"\\0"), end - start)
    print("done", flush=True)
    input()"""


@pytest.fixture
def secretive():
    access()
    with running(SECRET, "clock_gettime", "0", "0", executable=spender()) as child:
        yield child.pid


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_title_is_the_latest_that_ps_showed_and_outlasts_the_process():
    with running(sys.executable, "-c", RETITLING) as child, sampling("-p", child.pid) as top:
        ask(child, "db: worker 7")
        shown = output_of("ps", "-o", "args=", "-p", child.pid).strip()
        top.until(lambda part: row_of(part, child.pid)["title"] == shown)
        child.kill()
        row = row_of(top.finish(interrupt=False), child.pid)
    assert (row["title"], row["ended"]) == ("db: worker 7", True)


@pytest.mark.slow
def test_a_title_is_escaped_and_cut_on_a_terminal():
    access()
    with running(SECRET + "x" * 5000, "clock_gettime", "0", "0", executable=spender()) as child:
        shown = on_terminal("top", "-p", child.pid, "--duration", 0.1, TERM="dumb")
        (line,) = (line for line in shown.splitlines() if ESCAPED in line)
        assert (len(line), "\x1b" in shown) == (80, False)
        with live("-p", child.pid) as terminal:
            wait_for(lambda: ESCAPED in terminal.shown)
            os.write(terminal.master, b"q")
            assert (terminal.wait_for_the_end(), "\x1b]" in terminal.shown) == (0, False)
        assert len(vdsoscope.top(child.pid, duration=0.01).processes[0].title) == 4096


@pytest.mark.mostly_slow
@pytest.mark.parametrize("format", ["text", "json", "prometheus"])
def test_a_new_file_is_private_if_it_holds_titles(secretive, tmp_path, format):
    path = tmp_path / "report"
    done = run("top", "-p", secretive, "--duration", 0.1, "--format", format, "-o", path, umask=0o022)
    assert (done.stdout, str(secretive) in path.read_text(), "\x1b" in path.read_text()) == ("", True, False)
    assert ("sesame" in path.read_text(), mode_of(path)) == (
        (False, 0o644) if format == "prometheus" else (True, 0o600)
    )


def test_metrics_are_replaced_whole_at_each_interval(secretive, tmp_path):
    path, opened = tmp_path / "top.prom", []
    whole = vdsoscope.top(
        secretive,
        duration=0.5,
        interval=0.1,
        output=path,
        format="prometheus",
        on_interval=lambda part: opened.append((path.open(), part)),
    )
    assert opened
    for file, part in opened:
        with file:
            assert file.read() == vdsoscope.to_prometheus(part)
    assert (path.read_text(), os.listdir(tmp_path)) == (vdsoscope.to_prometheus(whole), ["top.prom"])


@pytest.mark.slow
def test_the_command_replaces_metrics_until_it_is_stopped(secretive, tmp_path):
    path = tmp_path / "top.prom"
    with live("-p", secretive, "--format", "prometheus", "-o", path) as terminal:
        wait_for(path.exists)
        first = path.read_text()
        wait_for(lambda: path.read_text() != first)
        terminal.process.terminate()
        assert (terminal.process.wait(60), terminal.shown) == (0, "")
    output_of("promtool", "check", "metrics", input=path.read_text())


def test_json_intervals_replace_a_file_that_keeps_its_mode(secretive, tmp_path):
    path = tmp_path / "top.jsonl"
    path.write_text("old\n" * 10_000)
    path.chmod(0o640)
    run("top", "-p", secretive, "--duration", 0.2, "--interval", 0.1, "--json", "-o", path)
    numbers = [json.loads(line)["interval"] for line in path.read_text().splitlines()]
    assert (numbers[0], numbers[-1], mode_of(path)) == (1, None, 0o640)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["text", "json", "prometheus"])
def test_only_an_earlier_report_is_overwritten_of_what_a_process_names(tmp_path, format):
    access()
    path = tmp_path / "named"
    with running(subject("idle.c"), path) as child:
        words = ["top", "-p", child.pid, "--duration", 0.01, "--format", format, "-o", path]
        for content in ("its settings\n", "1024 samples at 44100 Hz, mono\n", "#!/bin/sh\n"):
            path.write_text(content)
            assert "would overwrite" in run(*words, status=2).stderr
            assert path.read_text() == content
        path.write_text("1.0 s of the chosen processes, 991 samples at 997 Hz, 0 lost\n")  # as 0.2.0 wrote it
        run(*words)
        run(*words)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["text", "prometheus"])
def test_a_file_that_cannot_be_written(tmp_path, format):
    access()
    words = ["top", "--format", format, "--duration"]
    assert "cannot write" in run(*words, 600, "-o", tmp_path / "no" / "file", status=2).stderr
    assert "No space" in run(*words, 0.01, "-o", "/dev/full", status=2).stderr


def cells_of(text):
    header, row = text.splitlines()[1:3]
    return dict(zip(header.split(), row.split(), strict=False))


@pytest.mark.slow
def test_cpu_is_a_share_of_the_processs_own_time_however_long_it_slept(tmp_path):
    need_the_kernel()
    path = tmp_path / "top.txt"
    with running("sh", "-c", 'echo ready; read line; "$0" fallback 0 0.2; sleep 1', spender()) as child:

        def start(part):
            if part.interval == 1:
                ask(child, "go")

        whole = vdsoscope.top(child.pid, duration=600, interval=0.1, on_interval=start, output=path)
    row, cells = whole.processes[0], cells_of(path.read_text().split("\n\n")[-2].replace(" (ended)", ""))
    assert row.cpu_share == pytest.approx(row.vdso_share + row.fallback_share)
    assert cells["CPU"].lstrip("~") == f"{row.cpu_share:.1%}"
    assert float(cells["ms/s"]) == pytest.approx(1000 * row.hidden_ns / whole.elapsed_ns, abs=0.5)
    assert row.cpu_share > 3 * row.hidden_ns / whole.elapsed_ns


@pytest.mark.slow
def test_cpu_is_unknown_where_kernel_time_is():
    under = as_a_user()
    with spending("clock_gettime", under=under) as child, sampling("-p", child.pid, under=under) as top:
        let_run(child.pid, 0.1)
        whole = top.finish()
    assert (row_of(whole, child.pid)["cpu_share"] is not None) == whole["sees_kernel"]
