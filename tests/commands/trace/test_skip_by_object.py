"""--skip looks past a whole object, whose frames need no names for that."""

import shutil
import sys

import pytest

from tests.support import counted, subject


@pytest.mark.parametrize("pattern", ["libpoll.so", "libpoll*", "*/plugins/*"])
def test_a_stripped_library(tmp_path, pattern):
    (tmp_path / "plugins").mkdir()
    library = shutil.copy(subject("library.c", "-shared", "-fPIC", "-s"), tmp_path / "plugins/libpoll.so")
    report = counted("--by", "caller", "--skip", pattern, "--", subject("plugins.c"), library)
    assert [(row["caller"]["symbol"], row["count"]) for row in report["calls"]] == [("main", 10)]
    assert not [note for note in report["notes"] if "--skip" in note]


@pytest.mark.slow
def test_skipping_the_interpreter_keeps_the_python_frames():
    script = "import time\ndef poll(): time.clock_gettime(time.CLOCK_BOOTTIME)\npoll()"
    options = "--by", "caller", "-e", "clock_gettime:BOOTTIME", "--skip", "python*", "--skip", "libpython*"
    report = counted(*options, "--", sys.executable, "-S", "-c", script)
    assert [row["caller"]["symbol"] for row in report["calls"]] == ["poll"]
