"""What the built helpers promise. .ci/try-wheel runs these on a wheel's, which another compiler and libc have made."""

import os
import signal
import subprocess

from tests.native.hook_code import assert_promises_kept
from vdsoscope.host.helpers import helper


def test_the_hook_keeps_to_its_registers_and_its_stack(abi):
    with open(helper(f"hook-{abi}"), "rb") as file:
        assert_promises_kept(file, abi)


def test_the_launcher_passes_on_the_signals_that_a_libc_reserves(installed):
    def prepare():
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGSEGV, signal.SIGRTMIN})
        signal.signal(signal.SIGRTMIN, signal.SIG_IGN)

    def shown(*prefix):
        command = [*prefix, "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
        return subprocess.run(command, preexec_fn=prepare, stdout=subprocess.PIPE, check=True).stdout

    assert shown(installed, "trace", "-c", "-o", os.devnull, "--") == shown()
