"""A failure of the system is blamed on its cause."""

import errno
import os
import resource

import pytest

from tests.support import run, tool
from vdsoscope.cli.system_errors import explain


@pytest.mark.parametrize("most", [5, 6])
def test_too_few_descriptors(most):
    done = run("verify", status=3, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (most, most)))
    assert f"which is {most} (ulimit -n)" in done.stderr


def test_a_limit_on_the_size_of_files(tmp_path):
    with open(tmp_path / "listing", "w") as file:
        assert "ulimit -f" in run("disasm", under=[tool("prlimit"), "--fsize=100"], stdout=file, status=2).stderr


def test_an_output_that_is_not_open_for_writing():
    with open(os.devnull) as file:
        assert "cannot write the output: Bad file" in run("symbols", stdout=file, status=2).stderr


@pytest.mark.parametrize("number", [errno.EPERM, errno.ENOSYS, errno.EINVAL, errno.EAGAIN, errno.ENOMEM, errno.EIO])
def test_a_failed_call_is_not_blamed_on_the_output(number):
    error = explain(OSError(number, os.strerror(number)))
    assert (error.message, error.exit_status) == (f"a syscall in vdsoscope: {os.strerror(number)}", 3)
    assert "disk" not in error.remedy
