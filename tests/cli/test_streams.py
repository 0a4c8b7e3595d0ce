"""What reaches stdout when a write is interrupted."""

import os
import select
import signal
import subprocess

import pytest

from tests.support import COMMAND, run


@pytest.mark.mostly_slow
@pytest.mark.parametrize("words", ["dump -o -", "disasm clock_gettime --json"])
def test_a_signal_loses_no_output_of_an_unbuffered_python(words):
    """The output does not fit in the pipe, so the stop ends the write when only a part has gone."""
    environment = {**os.environ, "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen([*COMMAND, *words.split()], stdout=subprocess.PIPE, pipesize=4096, env=environment) as child:
        select.select([child.stdout], [], [])
        child.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, child.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        child.send_signal(signal.SIGCONT)
        assert child.stdout.read() == run(*words.split(), text=False).stdout
