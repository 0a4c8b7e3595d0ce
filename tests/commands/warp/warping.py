"""What the tests of warp share."""

import contextlib
import functools
import subprocess
import sys
import time

from fixtures.subjects import PROGRAMS
from tests.support import COMMAND, run, subject, tool

DATE = "2031-07-01T00:00:00Z"
DATE_SECONDS = 1940630400
# A wait that was not translated takes far longer than this, or never ends.
SLACK = 20


def warp(*arguments, **options):
    return run("warp", *arguments, **options)


@contextlib.contextmanager
def started(*arguments, under=(), **options):
    """A warp whose command has said "ready"."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    with subprocess.Popen([*under, *COMMAND, "warp", *map(str, arguments)], **options) as child:
        try:
            assert child.stdout.readline() == "ready\n", child.stderr.read()
            yield child
        finally:
            child.kill()


def timed_lines(child):
    """Send a line, and give each line that follows with the true seconds that have passed since."""
    start = time.monotonic()
    print(file=child.stdin, flush=True)
    return {line.strip(): time.monotonic() - start for line in child.stdout}


@functools.cache
def ways_to_wait(program):
    """The names of the waits that this kernel has, by a run of timed_waits.c on the true clock."""
    lines = subprocess.run([program, "20"], input="\n", capture_output=True, text=True, check=True).stdout.splitlines()
    return {line for line in lines[1:] if not line.startswith("lacking")}


# Commands for waiting.c and its like in other languages.
LANGUAGES = {
    "static": lambda: [subject("waiting.c", "-static", "-s")],
    "musl": lambda: [subject("waiting.c", "-static", compiler="musl-gcc")],
    "c++": lambda: [subject("waiting.cpp")],
    "rust": lambda: [subject("waiting.rs")],
    "go": lambda: [subject("waiting.go")],
    "python": lambda: [sys.executable, PROGRAMS / "waiting.py"],
    "node": lambda: [tool("node"), PROGRAMS / "waiting.js"],
    "java": lambda: [tool("java"), PROGRAMS / "Waiting.java"],
}
