"""The command that a text ends with is run, through a shell, as a user would paste it."""

import io
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

import vdsoscope
from tests.render.counts import count_of, native, row
from tests.support import COMMAND, need, need_i386, on_terminal, output_of, run, tool
from vdsoscope.commands.trace.request import Output, make_request
from vdsoscope.render.next_for_images import ImageChoice
from vdsoscope.render.next_steps import Step, show_next
from vdsoscope.render.screen import Screen
from vdsoscope.render.trace.next_steps import after_trace

AWKWARD = "-it's a $long name, which no line of a terminal has room for \x1b[31m\n.so"
CLOCK_USER = "import time\ndef now(): return time.time()\ndef handle():\n  for _ in range(999): now()\nhandle()\n"


def suggestion(text):
    """The first, which must be in the one style and at the very end."""
    found = re.search(r"\n\nNext, to .+:\n  (.+)\n(Or, to .+:\n  .+\n)*\Z", text)
    assert found, text
    return found[1]


def paste(line, status=0, **options):
    script = f'vdsoscope() {{ {shlex.join(COMMAND)} "$@"; }}; {line}'
    done = subprocess.run([tool("bash"), "-c", script], capture_output=True, text=True, timeout=300, **options)
    assert status is None or done.returncode == status, done.stderr
    assert "warning:" not in done.stderr
    return done


@pytest.mark.parametrize("word", [AWKWARD, "a  b", "", "\\n\t'", "caf\xe9", os.fsdecode(b"\xff1"), "!x", "\u202e"])
def test_a_shell_gets_the_word_back_from_a_narrow_terminal(word):
    screen = Screen(text := io.StringIO())
    screen.width = 40
    show_next(screen, [Step("print it", ("%s", word), "printf")])
    line = suggestion("\n" + text.getvalue())
    assert line.isprintable()
    assert subprocess.check_output([tool("bash"), "-c", line]) == os.fsencode(word)


@pytest.mark.parametrize("file", ["-", "/dev/stdin", "/dev/fd/63"])
def test_an_image_that_came_through_a_pipe_is_not_suggested_again(file):
    assert ImageChoice(file=file).steps("read its code", "disasm") == []


def test_a_trace_keeps_its_subject_and_its_filter():
    request = make_request(
        Output(), pids=(os.getppid(),), tree=True, duration=2.5, only=("time",), by=("caller",), skip=("a*",)
    )
    (step,) = after_trace(count_of(row(9, native("now")), detached=True), request)
    expected = f"trace --by caller --skip a* --skip now -e time --tree --duration 2.5 -p {os.getppid()}"
    assert step.words == tuple(expected.split())


def test_a_process_that_has_ended_is_not_suggested_again():
    request = make_request(Output(), pids=(os.getppid(),), only=("time",))
    assert after_trace(count_of(row(9, native("now"))), request) == []


@pytest.mark.parametrize(
    "options",
    [("-e", "syscall", "--", "true"), ("-e", "getcpu", "--duration", "0.2", "--", "sleep", "1")],
    ids=["only syscalls", "a gap"],
)
def test_a_failed_limit_is_not_followed_by_advice_about_something_else(options):
    done = run("trace", "--max-calls", "0", *options, status=1)
    assert re.search("^Failed: .*--max-calls", done.stderr, re.M)
    assert "Next, to" not in done.stderr


@pytest.mark.parametrize(("clock", "first"), [("CLOCK_MONOTONIC", "doctor"), ("CLOCK_THREAD_CPUTIME_ID", "trace")])
def test_only_a_needless_fallback_leads_to_doctor(clock, first):
    report = count_of(replace(row(9_000_000, native("main")), clock=clock, fell_back=9_000_000))
    assert after_trace(report, make_request(Output(), command=("true",)))[0].words[0] == first


@pytest.mark.slow
def test_from_a_dump_to_its_code(tmp_path):
    line = suggestion(run("dump", "-o", AWKWARD, cwd=tmp_path).stdout)
    assert line.startswith("vdsoscope disasm clock_gettime --file ")
    assert "__vdso_clock_gettime" in paste(line, cwd=tmp_path).stdout.replace("__kernel_", "__vdso_")


@pytest.mark.slow
@pytest.mark.parametrize("words", ["info", "symbols", "diff live live", "dump --symbols"])
def test_a_whole_answer_about_an_image_suggests_nothing(words, tmp_path):
    assert "Next, to" not in run(*words.split(), cwd=tmp_path).stdout


@pytest.mark.slow
def test_the_abi_is_kept():
    need_i386()
    line = suggestion(run("disasm", "clock_gettime", "--abi", "i386").stdout)
    assert line.endswith(" --abi i386")
    assert "One real call" in paste(line).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        "audit",
        "disasm",
        "disasm clock_gettime:monotonic",
        "disasm clock_gettime:thread_cputime_id",
        "verify",
        "vvar",
    ],
)
def test_a_whole_answer_about_a_healthy_machine_suggests_nothing(words):
    need("fast-clock")
    assert "Next, to" not in run(*words.split()).stdout


@pytest.mark.slow
def test_from_an_audit_to_the_calls_that_are_made():
    assert "clock_gettime CLOCK_REALTIME" in paste(suggestion(run("audit", "/bin/date").stdout)).stderr


@pytest.mark.slow
def test_from_a_count_to_the_line_behind_a_wrapper(tmp_path):
    (tmp_path / "my app.py").write_text(CLOCK_USER.replace("999", "1_000_000"))  # enough to be worth a closer look
    text = run("trace", "-c", sys.executable, "my app.py", cwd=tmp_path).stderr
    for expected in ("now at my app.py:2", "handle at my app.py:4"):
        text = paste(suggestion(text), cwd=tmp_path).stderr
        assert expected in text
        assert "matched no caller" not in text
    assert "Next, to" not in text


@pytest.mark.slow
def test_the_fix_that_is_suggested_for_a_profile_works(tmp_path):
    (tmp_path / AWKWARD).write_text(json.dumps({"defaultAction": "SCMP_ACT_ERRNO", "syscalls": []}))
    paste(suggestion(run("audit", "--seccomp", AWKWARD, cwd=tmp_path).stdout), cwd=tmp_path)
    assert "Next, to" not in run("audit", "--seccomp", AWKWARD, "--fail-on", "fallback_denied", cwd=tmp_path).stdout


@pytest.mark.slow
def test_a_log_suggests_something_only_on_a_terminal(tmp_path):
    assert "Next, to" in on_terminal("trace", "-e", "wall", "date")
    assert "Next, to" not in run("trace", "-e", "wall", "date").stderr
    run("trace", "-c", "-e", "wall", "-o", tmp_path / "counts", "date")
    assert "Next, to" not in (tmp_path / "counts").read_text()


@pytest.mark.slow
def test_a_count_starts_on_a_line_of_its_own():
    assert run("trace", "-c", "printf", "unfinished", stderr=subprocess.STDOUT).stdout.startswith("unfinished\n")
    assert not run("trace", "-c", "printf", "unfinished").stderr.startswith("\n")


@pytest.mark.slow
def test_a_skip_that_matches_nothing_is_noted(tmp_path):
    (tmp_path / "app.py").write_text(CLOCK_USER)
    report = vdsoscope.trace([sys.executable, tmp_path / "app.py"], by="caller", skip=["now", "no*", "ow"])
    assert [note.split()[1] for note in report.notes if "matched no caller" in note] == ["ow"]


@pytest.mark.slow
def test_from_a_crash_to_the_line_that_caused_it(tmp_path):
    (tmp_path / "bad.c").write_text("#include <time.h>\nint main(void)\n{ return clock_gettime(6, (void *)8); }\n")
    output_of("cc", "-g", "bad.c", "-o", "bad one", cwd=tmp_path)
    counted = run("trace", "-c", "./bad one", cwd=tmp_path, status=-signal.SIGSEGV).stderr
    assert (counted.splitlines()[0], suggestion(counted)) == ("+++ killed by SIGSEGV +++", "vdsoscope where CORE")
    output_of("gdb", "-batch", "-ex", "run", "-ex", "gcore saved", "./bad one", cwd=tmp_path)
    text = run("where", "saved", cwd=tmp_path).stdout
    backtrace = subprocess.run(suggestion(text), shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert "bad.c:3" in backtrace.stdout
    assert "Or, to" not in text
