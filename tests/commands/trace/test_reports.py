"""What each kind of report says of callers, and how a page is asked for."""

import itertools
import re
import sys

import pytest

import vdsoscope
from tests.commands.trace.test_watch import said_by
from tests.support import counted, on_terminal, run, running, subject, tool
from vdsoscope.commands.trace.facts import History

SCRIPT = "import time\ndef now(): return time.time()\ndef work():\n    for _ in range(5000): now()\nwork()\n"


@pytest.fixture
def script(tmp_path):
    (tmp_path / "app.py").write_text(SCRIPT)
    return sys.executable, "-S", tmp_path / "app.py"


@pytest.mark.slow
def test_a_page_without_o_gets_a_file_of_its_own(tmp_path):
    said = run("trace", "--format", "html", "sh", "-c", "exit 3", status=3, cwd=tmp_path).stderr
    (page,) = tmp_path.iterdir()
    assert said.endswith(f"wrote the report to {page.name}\n")
    assert "exited with 3" in page.read_text()
    run("trace", "--format", "html", "./missing", status=127, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == [page]


@pytest.mark.slow
def test_a_page_of_an_attach(tmp_path):
    with running(subject("busy.c")) as child:
        run("trace", "--format", "html", "-o", tmp_path / "page", "-p", child.pid, "--duration", 2)
    text = (tmp_path / "page").read_text()
    assert (f"<h1>process {child.pid}</h1>" in text, "detached" in text, "busy.c:" in text) == (True, True, True)


@pytest.mark.slow
def test_callers_from_stacks_are_those_of_a_count_by_caller(script):
    def callers(**options):
        rows = vdsoscope.trace(script, by="caller", skip="now", only="clock_gettime:realtime", **options).calls
        return {(row.caller.symbol, row.caller.line) for row in rows}, sum(row.count for row in rows)

    assert callers(stacks=True) == callers() == ({("work", 4)}, 5000)


@pytest.mark.slow
def test_a_syscalls_caller_lies_beyond_libc_in_a_whole_stack_too():
    options = {"by": "caller", "all": True, "only": "syscall"}
    alone, stacked = (
        {(row.function, row.caller) for row in vdsoscope.trace([subject("branching.c"), "1"], **options, **more).calls}
        for more in ({}, {"stacks": True})
    )
    assert "exit_group" in dict(alone)
    assert stacked == alone


def test_the_library_says_how_to_get_a_page(tmp_path):
    with pytest.raises(vdsoscope.InputError) as refusal:
        vdsoscope.trace("true", log=tmp_path / "page", format="html")
    assert "to_html()" in refusal.value.remedy


@pytest.mark.slow
def test_the_history_shows_a_pause():
    program = subject("branching.c")
    for pause in (1, 5, 25):  # a loaded machine may leave too few readings in a short one
        command = ["sh", "-c", f"{program} 50; sleep {pause}; {program} 70"]
        report = vdsoscope.trace(command, by="caller", stacks=True)
        readings = report.occasion.readings
        assert (readings[0], readings[-1]) == ((0, 0), (report.elapsed_ns, 120))
        if len([time for time, calls in readings if calls == 50]) > 2:
            return
    pytest.fail(f"the readings show no pause: {readings}")


def test_a_long_history_stays_small_even_and_true():
    history = History()
    for half_seconds in range(1, 200_000):
        history.add(half_seconds * 5 * 10**8, 7 * half_seconds)
    readings = history.ending_with(10**14, 7 * 200_000)
    spans = [after[0] - before[0] for before, after in itertools.pairwise(readings)]
    assert 100 < len(spans) <= 400
    assert max(spans) < 4 * min(spans)
    assert all(calls * 5 * 10**8 == 7 * time for time, calls in readings)


@pytest.mark.slow
def test_a_terminal_shows_the_function_and_hints_at_skip(script):
    shown = on_terminal("trace", "--by", "caller", "-e", "wall", *script, NO_COLOR="1")
    lines = shown.rpartition("\x1b[K")[2].splitlines()
    assert max(map(len, lines[:-1])) <= 80  # the last is a command, which is never wrapped
    assert re.search(r"caller\n5,000 .* REALTIME +now at app.py:2\n(?s:.*)--skip now ", "\n".join(lines))


@pytest.mark.slow
def test_folded_script_frames_have_their_file(script):
    text = run("trace", "--format", "folded", *script).stderr
    assert re.search(r";<module> \(app.py\);(.*;)?work \(app.py\);(.*;)?now \(app.py\);", text)


@pytest.mark.slow
def test_a_logs_frames_are_read_with_their_language(script, tmp_path):
    vdsoscope.trace(script, log=tmp_path / "log", stacks=True, only="clock_gettime:realtime")
    *_, last = vdsoscope.read_trace(tmp_path / "log")
    scripted = [(frame.symbol, frame.address, frame.inlined) for frame in last.stack if frame.language == "python"]
    assert (scripted[0], last.stack[0].language) == (("now", None, False), "native")


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    ["--by caller", "-k", "-k --json", "--format folded", "--format prometheus --by caller", "--format html -o page"],
)
def test_notes_on_callers_end_every_report(options, tmp_path):
    said = run("trace", *options.split(), "-e", "gettimeofday", tool("node"), "-e", "Date.now()", cwd=tmp_path).stderr
    assert "--perf-basic-prof" in "".join(said.partition("\nNext, to")[0].splitlines()[-3:])
    assert all("--perf-basic-prof" in page.read_text() for page in tmp_path.iterdir())


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("options", "ignored"),
    [
        ("-c --skip a --native", ["--skip", "--native"]),
        ("-k --skip a --native", ["--skip"]),
        ("--by caller --skip a --native", []),
        ("--format folded --by caller", ["--by caller"]),
        ("--format html --skip a --native -k --by thread", []),
        ("--format html --interval 1 -T", ["--interval", "-T"]),
        ("--format html --no-vdso --skip a -k", ["-k", "--skip"]),
    ],
)
def test_options_about_frames_are_not_dropped_silently(options, ignored, tmp_path):
    text = run("trace", *options.split(), "true", cwd=tmp_path).stderr
    assert re.findall(r"(?:warning: |Note: +)(-.*?) is ignored", text) == ignored


def test_text_in_a_file_named_as_a_page_gets_a_warning(tmp_path):
    assert "--format html to get an HTML report" in run("trace", "-o", tmp_path / "report.html", "true").stderr


@pytest.mark.slow
def test_watch_takes_skip_and_native():
    script = """
        def outer():
            read_clock(3)
        for options in ({}, {"skip": "read_*"}, {"native": True}):
            with vdsoscope.watch(by="caller", only="clock_gettime:boottime", **options) as seen:
                outer()
            caller = seen.report.calls[0].caller
            print(caller.symbol if caller.language == "python" else caller.language)
        with vdsoscope.watch(skip=["x"]) as seen:
            pass
        print(seen.report.notes[0].split()[0])
    """
    assert said_by(script) == ["read_clock", "outer", "native", "--skip"]


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("limit", "is_within"), [(4, False), (5, True)])
def test_json_says_whether_the_limit_held(limit, is_within):
    data = counted("--max-calls", limit, subject("branching.c"), 5, status=int(not is_within))
    assert data["within_limit"] is is_within
