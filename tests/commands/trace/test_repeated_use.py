"""A program may trace again and again. What a trace has read is freed when it returns, with no garbage collection."""

import json
import subprocess
import sys

import pytest

from fixtures.torture.script import allow_any_tracer
from tests.support import running, subject, tool

MEASURE = """
import gc, json, os, subprocess, sys, time, vdsoscope
from vdsoscope.commands.trace import watching

def usage(pid):
    status = dict(line.split(":", 1) for line in open(f"/proc/{pid}/status"))
    return int(status["VmRSS"].split()[0]) << 10, len(os.listdir(f"/proc/{pid}/fd"))

def launch():
    return vdsoscope.trace(sys.argv[3:], by="caller", stacks=True, stdout=subprocess.DEVNULL), os.getpid()

def attach():
    return vdsoscope.trace(pid=int(sys.argv[3]), duration=0.05, by="caller", stacks=True), os.getpid()

def watch():
    with vdsoscope.watch(by="caller", stacks=True) as block:
        time.time()
    return block.report, watching._state.watcher.pid

gc.disable()
usages = []
for _ in range(int(sys.argv[2])):
    report, pid = globals()[sys.argv[1]]()
    assert report.complete
    del report
    usages.append((*usage(pid), sys.getallocatedblocks()))
print(json.dumps(usages))
"""
WARM_UP, ROUNDS = 3, 3
# The allocator makes resident memory waver by a few MiB, so Python's count of blocks is the finer measure.
MOST_BYTES_GAINED = 16 << 20
MOST_BLOCKS_A_CALL = 800  # a bounded cache of maps' lines gains up to 400 at first; one file's tables take thousands


def assert_flat(how, *arguments):
    command = [sys.executable, "-c", MEASURE, how, str(WARM_UP + ROUNDS), *map(str, arguments)]
    usages = json.loads(subprocess.check_output(command))
    memory, descriptors, blocks = (last - first for first, last in zip(usages[WARM_UP - 1], usages[-1], strict=True))
    assert descriptors <= 0
    assert memory < MOST_BYTES_GAINED
    assert blocks < ROUNDS * MOST_BLOCKS_A_CALL


@pytest.mark.slow
@pytest.mark.parametrize("flags", [("-g",), ("-static", "-s")], ids=["with lines", "static"])
def test_launches(flags):
    assert_flat("launch", subject("read_clock.c", *flags))


@pytest.mark.slow
def test_attaches_to_node():
    script = "setInterval(() => Date.now(), 1); console.log('ready')"
    with running(tool("node"), "-e", script, preexec_fn=allow_any_tracer) as node:
        assert_flat("attach", node.pid)


@pytest.mark.slow
def test_the_watcher():
    assert_flat("watch")
