"""Calls are charged to Python's own frames, which are held against what each interpreter says of itself."""

import json
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from fixtures.subjects import PROGRAMS
from tests.commands.trace.python_frames import callers_in, innermost, own_stacks, place
from tests.support import COMMAND, ROOT, counted, logged, output_of, run, running, subject, tool
from vdsoscope.engine.callers.cpython import builds
from vdsoscope.engine.callers.cpython.lines import line_of
from vdsoscope.programs.program import Program

SUBJECT = PROGRAMS / "python_callers.py"
MARKED = ("-e", "clock_gettime:boottime")
VERSIONS = [f"3.{minor}" for minor in builds.LAYOUTS]
DEBIANS = "/usr/bin/python3"
SORTING = """
import time
def key(item): return time.clock_gettime(time.CLOCK_BOOTTIME)
def outer(): sorted([1], key=key)
for _ in range(100): outer()
"""
SWITCHING = """
import greenlet, time
def body():
    while True:
        time.clock_gettime(time.CLOCK_BOOTTIME)
        other.parent.switch()
def start(depth): sorted([1], key=lambda _: start(depth - 1) if depth else other.switch())
other = greenlet.greenlet(body)
start(3)
for _ in range(4): other.switch()
"""


def interpreter(name):
    if name == "Debian":
        return tool(DEBIANS)
    if name == "ours":
        return sys.executable
    path = ROOT / ".cache" / "conda" / f"python-{name}" / "bin" / "python"
    return str(path) if path.exists() else pytest.skip(f"needs conda-forge's Python {name}: see .ci/run")


def symbols_of(*command):
    return Counter(symbol for symbol, _, _ in callers_in(counted("--by", "caller", *MARKED, *command)).elements())


def stacks_and_output(tmp_path, *command):
    output = run("trace", "-k", "--json", "-o", tmp_path / "log", *MARKED, "--", *command).stdout
    _, *calls, _ = map(json.loads, (tmp_path / "log").read_text().splitlines())
    return [call["stack"] for call in calls], output


def python_part(stack):
    return tuple(place(frame) for frame in stack if frame["language"] == "python")


@pytest.mark.slow
@pytest.mark.parametrize("name", [*VERSIONS, "Debian", "ours"])
def test_every_call_goes_to_its_function_file_and_line(name):
    report = counted("--by", "caller", *MARKED, "--", interpreter(name), SUBJECT)
    assert callers_in(report) == innermost(own_stacks(report["stdout"]))
    assert {(row["caller"]["language"], row["caller"]["address"]) for row in report["calls"]} == {("python", None)}
    assert not any("Python" in note for note in report["notes"])


@pytest.mark.slow
@pytest.mark.parametrize("name", [*VERSIONS, "Debian"])
def test_stacks_have_the_frames_of_both_kinds_in_their_order(name, tmp_path):
    stacks, output = stacks_and_output(tmp_path, interpreter(name), SUBJECT)
    assert Counter(map(python_part, stacks)) == own_stacks(output)
    names = next(
        [frame["symbol"] or "" for frame in stack] for stack in stacks if python_part(stack)[0][0] == "compare"
    )
    sorting = next(index for index, name in enumerate(names) if "qsort" in name)
    assert names.index("compare") < sorting < names.index("called_back") < names.index("<module>")
    assert names[-1] == "_start" or not names[-1]
    assert not any(frame["symbol"] == builds.EVALUATOR for stack in stacks for frame in stack)


@pytest.mark.slow
@pytest.mark.parametrize("is_stripped", [False, True])
def test_a_greenlets_stack_ends_where_it_began(is_stripped, tmp_path):
    """Beyond that lies whatever the other greenlets have left there."""
    package = Path(pytest.importorskip("greenlet").__file__).parent
    copy = shutil.copytree(package, tmp_path / "greenlet", ignore=shutil.ignore_patterns("tests"))
    if is_stripped:
        subprocess.check_call([tool("strip"), *copy.glob("_greenlet*.so")])
    script = tmp_path / "switching.py"
    script.write_text(SWITCHING)
    stacks, _ = stacks_and_output(tmp_path, sys.executable, script)
    assert len(stacks) == 5
    for stack in stacks:
        outer = stack[[frame["symbol"] for frame in stack].index("body") + 1 :]
        assert {Path(frame["object"]).parent for frame in outer if frame["object"]} == {copy}
        assert is_stripped or "g_initialstub" in outer[-1]["symbol"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["3.9", "3.13", "ours"])
def test_a_skip_that_matches_the_interpreters_own_frames_still_leads_to_the_script(name):
    skips = ("--skip", "*.[ch]", "--skip", "*_*", "--skip", "key")
    assert symbols_of(*skips, "--", interpreter(name), "-c", SORTING) == {"outer": 100}


@pytest.mark.slow
def test_bad_bytes_in_a_scripts_name_are_spelt_out(tmp_path):
    script = tmp_path / "caf\udce9.py"
    script.write_text(SORTING)
    report = counted("--by", "caller", *MARKED, "--", sys.executable, script)
    assert [row["caller"]["file"] for row in report["calls"]] == [f"{tmp_path}/caf\\xe9.py"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["3.9", "3.14"])
def test_a_stripped_interpreter(name, tmp_path):
    original = Path(interpreter(name)).resolve()
    stripped = tmp_path / "interpreter"
    output_of("strip", "-o", stripped, original)
    stacks, output = stacks_and_output(tmp_path, "env", f"PYTHONHOME={original.parent.parent}", stripped, SUBJECT)
    assert Counter(map(python_part, stacks)) == own_stacks(output)
    assert all(stack[-1]["language"] == "native" and stack[-1]["object"] for stack in stacks)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["3.9", "3.14", "Debian"])
def test_an_attached_interpreter(name, tmp_path):
    with running(interpreter(name), SUBJECT, "wait") as child:
        arguments = ["trace", "--by", "caller", "--json", *MARKED, "-o", tmp_path / "report", "-p", str(child.pid)]
        with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as tracer:
            assert "attached" in tracer.stderr.readline()
            print(file=child.stdin, flush=True)
            output = "".join(iter(child.stdout.readline, "ended\n"))
            tracer.send_signal(signal.SIGINT)
    # No thread waits in an attach, so some calls may be unattributed. None may be lost, or charged to another caller.
    found, expected = callers_in(json.loads((tmp_path / "report").read_text())), innermost(own_stacks(output))
    assert found.total() == expected.total()
    assert set(found - expected) <= {(None, None, None)}
    assert len(found) > len(expected) / 2


@pytest.mark.slow
@pytest.mark.parametrize("linking", ["shared", "static", "static and stripped"])
def test_a_program_that_embeds_it(linking):
    asked = "import sysconfig as s; print(*s.get_config_vars('INCLUDEPY', 'LIBPL', 'LDVERSION'))"
    headers, libraries, version = output_of(DEBIANS, "-c", asked).split()
    flags = [f"-I{headers}", f"-L{libraries}", f"-lpython{version}", "-lm", "-lz", "-lexpat"]
    flags += ["-static"] * ("static" in linking) + ["-s"] * ("stripped" in linking)
    found = symbols_of("--", subject("embedding.c", *flags), "-c", SORTING)
    assert found == {"key": 100, None if "stripped" in linking else "outside_python": 2}


@pytest.mark.slow
def test_skip_looks_past_python_wrappers_and_native_leaves_python_out():
    command = ("--", sys.executable, "-c", SORTING)
    assert symbols_of("--skip", "key", *command) == {"outer": 100}
    assert symbols_of("--skip", "k*", "--skip", "outer", *command) == {"<module>": 100}
    rows = counted("--by", "caller", "--native", *MARKED, *command)["calls"]
    assert [(row["count"], row["caller"]["language"]) for row in rows] == [(100, "native")]


@pytest.mark.slow
def test_a_syscall_has_its_python_caller():
    source = "import os\ndef ask():\n    os.getppid()\nfor _ in range(20): ask()"
    report = counted("--all", "--by", "caller", "-e", "getppid", "--", sys.executable, "-c", source)
    assert callers_in(report) == {("ask", "<string>", 3): 20}


@pytest.mark.slow
def test_a_stack_that_is_too_deep_says_so():
    source = "import time\ndef down(n): return down(n - 1) if n else time.clock_gettime(7)\ndown(500)"
    _, (call,), _ = logged("-k", *MARKED, "--", sys.executable, "-c", source)
    assert len(python_part(call["stack"])) > 100
    assert "<module>" not in str(call["stack"])
    assert "[deeper than" in run("trace", "-k", *MARKED, "--", sys.executable, "-c", source).stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", ["3.9", "3.14", "Debian"])
def test_threads_that_outlive_the_interpreter_are_not_harmed(name):
    source = """
import ctypes, threading, time
spinning = threading.Event()
def spin():
    while True:
        ctypes.CDLL(None).clock_gettime(1, ctypes.create_string_buffer(16))
        spinning.set()
class Last:
    def __del__(self, read=time.clock_gettime): read(7)
last = Last()
for _ in range(8): threading.Thread(target=spin, daemon=True).start()
spinning.wait()
time.sleep(0.05)
"""
    report = counted("--by", "caller", "--", interpreter(name), "-c", source)
    assert report["exit_status"] == 0
    assert any(symbol == "spin" for symbol, _, _ in callers_in(report))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("find", "what"),
    [
        (lambda: interpreter("free-threaded"), "a free-threaded build"),
        (lambda: tool("python3-dbg"), "a debug build"),
        (lambda: tool("pypy3"), "PyPy"),
    ],
    ids=["free-threaded", "debug", "PyPy"],
)
def test_a_build_that_cannot_be_read_gets_native_frames_and_the_reason(find, what):
    report = counted("--by", "caller", *MARKED, "--", find(), "-c", SORTING)
    assert sum(row["count"] for row in report["calls"]) == 100
    assert {row["caller"]["language"] for row in report["calls"]} == {"native"}
    assert sum(f"it is {what}" in note for note in report["notes"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("claimed", "what"),
    [(b"399", "CPython 3.99."), (b"314", "does not publish"), (b"310", "No call led to a Python frame")],
)
def test_a_version_is_not_taken_on_trust(claimed, what, tmp_path):
    original = Path(interpreter("3.12")).resolve()
    changed = tmp_path / "python"
    changed.write_bytes(original.read_bytes().replace(b"cpython-312\0", b"cpython-" + claimed + b"\0"))
    changed.chmod(0o755)
    home = f"PYTHONHOME={original.parent.parent}"
    report = counted("--by", "caller", *MARKED, "--", "env", home, changed, "-B", "-c", SORTING)
    assert [(row["count"], row["caller"]["language"]) for row in report["calls"]] == [(100, "native")]
    assert sum(what in note for note in report["notes"]) == 1


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", VERSIONS)
def test_layouts_are_those_of_the_headers(name):
    python = Path(interpreter(name)).resolve()
    headers = python.parent.parent / "include" / f"python{name}"
    flags = ["-w", *(f"-I{headers}{folder}" for folder in ("", "/internal", "/internal/mimalloc"))]
    lines = subprocess.check_output([subject("cpython_layout.c", *flags)], text=True).splitlines()
    true = {member: int(offset) for member, offset in map(str.split, lines)}
    program = Program(python.read_bytes())
    layout = builds.recognise(program).layout(bias=-program.symbol_named("_PyRuntime").start)
    assert {member: getattr(layout, member) for member in true} == true


_EVERY_LINE = """
import argparse, dis, json, sys
def within(code):
    yield code
    for each in code.co_consts:
        if hasattr(each, "co_code"): yield from within(each)
source = open(argparse.__file__).read()[:30000].rpartition("\\nclass ")[0] + "\\nf(" + "\\n" * 70000 + "g())"
for code in within(compile(source, "", "exec")):
    if sys.version_info < (3, 10):
        table, lines = code.co_lnotab, list(dis.findlinestarts(code))
    else:
        table = code.co_linetable
        lines = [(at, line) for start, end, line in code.co_lines() for at in range(start, end, 14)]
    print(json.dumps([table.hex(), code.co_firstlineno, lines]))
"""


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", VERSIONS)
def test_lines_are_the_interpreters_own(name):
    minor = int(name.partition(".")[2])
    rows = list(map(json.loads, output_of(interpreter(name), "-c", _EVERY_LINE).splitlines()))
    assert len(rows) > 30
    for table, first_line, lines in rows:
        found = [line_of(minor, bytes.fromhex(table), first_line, at // 2 if minor == 10 else at) for at, _ in lines]
        assert found == [line or None for _, line in lines]
