"""The gate of `audit --fail-on`, from Python."""

import shutil
from pathlib import Path

import pytest

import vdsoscope
from tests.support import subject


@pytest.fixture
def folder(tmp_path):
    program = Path(shutil.copy(subject("read_clock.c"), tmp_path / "reads"))
    (tmp_path / "cut").write_bytes(program.read_bytes()[:200])
    return tmp_path


def failures(*arguments, **options):
    result = vdsoscope.audit_programs(*arguments, **options)
    return {Path(each.path).name: (each.kinds, bool(each.error)) for each in result.failures}


@pytest.mark.parametrize("fail_on", ["vdso", "vsyscall, vdso", ["vsyscall", "vdso"]])
def test_a_finding_of_such_a_kind_fails(folder, fail_on):
    assert failures(folder / "reads", fail_on=fail_on) == {"reads": (("vdso",), False)}


def test_other_kinds_pass(folder):
    assert failures(folder / "reads", fail_on="vsyscall") == {}


def test_what_had_to_be_read_and_could_not_be_fails(folder):
    assert failures(folder) == {}
    assert failures(folder / "cut") == failures(folder, fail_on="vsyscall") == {"cut": ((), True)}


def test_an_unknown_kind(folder):
    with pytest.raises(vdsoscope.InputError, match="Did you mean io_uring"):
        vdsoscope.audit_programs(folder, fail_on="iouring")
