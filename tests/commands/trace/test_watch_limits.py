"""`watch()` with a limit, and for one thread."""

import os
import subprocess
import sys

import pytest

import vdsoscope
from tests.commands.trace.test_watch import said_by

FAILING_TEST = """import time, vdsoscope
def stamp_each_of_the_events_in_this_batch():
    return [time.time() for _ in range(1000)]
def test_it():
    with vdsoscope.watch(only="wall", max_calls=1):
        stamp_each_of_the_events_in_this_batch()
"""


@pytest.mark.slow
def test_pytest_shows_the_guilty_line_uncut(tmp_path):
    path = tmp_path / ("a_deep_folder_" * 8) / "test_batch.py"
    path.parent.mkdir()
    path.write_text(FAILING_TEST)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"],
        cwd=path.parent,
        env={**os.environ, "COLUMNS": "80"},
        capture_output=True,
        text=True,
    )
    errors = [line for line in done.stdout.splitlines() if line.startswith("E ")]
    assert "AssertionError: test_batch.py:3 made 1,000 of 1,000 calls" in errors[0], done.stdout
    assert any(f"{path}:3" in line and "1,000" in line for line in errors[1:])
    assert "watching.py" not in done.stdout


@pytest.mark.slow
def test_a_limit_fails_only_above_it_and_hides_no_other_error():
    script = """
        import ctypes
        def outcome(work, only="clock_gettime:boottime"):
            try:
                with vdsoscope.watch(only=only, max_calls=2) as seen:
                    work()
                print("passed", seen.report.total)
            except Exception as error:
                print(type(error).__name__, seen.report.total)
        outcome(lambda: read_clock(2))
        outcome(lambda: read_clock(3))
        outcome(lambda: (read_clock(3), {}[0]))
        raw, number = ctypes.CDLL(None).syscall, {"x86_64": 228, "aarch64": 113}[os.uname().machine]
        outcome(lambda: [raw(number, 0, ctypes.create_string_buffer(16)) for _ in range(3)], "wall")
        outcome(lambda: None, "wall")
    """
    assert " ".join(said_by(script)) == "passed 2 AssertionError 3 KeyError 3 AssertionError 3 passed 0"


@pytest.mark.mostly_slow
@pytest.mark.parametrize("options", ["", "max_calls=3", "by='thread'"])
def test_only_the_thread_that_entered_counts(options):
    script = f"""
        def block():
            with vdsoscope.watch(only="clock_gettime:boottime", threads="current", {options}) as seen:
                other = threading.Thread(target=read_clock, args=[100])
                other.start()
                read_clock(3)
                other.join()
            print(seen.report.total, seen.report.complete, seen.report.calls[0].tid == threading.get_native_id())
        block()
        threading.Thread(target=block).start()
    """
    assert said_by(script) == ["3", "True", str("thread" in options)] * 2


@pytest.mark.parametrize("options", [{"threads": "mine"}, {"max_calls": -1}, {"max_calls": "1"}])
def test_bad_arguments_are_refused_at_once(options):
    with pytest.raises(vdsoscope.InputError):
        vdsoscope.watch(**options)
