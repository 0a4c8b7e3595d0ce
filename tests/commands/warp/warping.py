"""What the tests of warp share."""

import contextlib
import functools
import subprocess
import time

from tests.support import COMMAND, run

DATE = "2031-07-01T00:00:00Z"
DATE_SECONDS = 1940630400
# A wait that was not translated takes far longer than this, or never ends.
SLACK = 20


def warp(*arguments, **options):
    return run("warp", *arguments, **options)


@contextlib.contextmanager
def started(*arguments, **options):
    """A warp whose command has said "ready"."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    with subprocess.Popen([*COMMAND, "warp", *map(str, arguments)], **options) as child:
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
