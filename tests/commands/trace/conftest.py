import os
import re
from pathlib import Path

import pytest

from tests.support import wait_for


@pytest.fixture
def cgroup():
    """A new one below our own, with another below it. Both are as /proc/PID/cgroup spells them."""
    own = re.search(r"^0::(.*)", Path("/proc/self/cgroup").read_text(), re.M)
    mount = re.search(r"^\S+ (\S+) cgroup2 ", Path("/proc/self/mounts").read_text(), re.M)
    if not own or not mount:
        pytest.skip("needs cgroup v2")
    path = os.path.join(own[1], f"vdsoscope-test-{os.getpid()}")
    folder = Path(mount[1] + path)
    try:
        (folder / "inner").mkdir(parents=True)
    except OSError:
        pytest.skip("needs the right to make a cgroup")
    yield path, folder
    for each in (folder / "inner", folder):
        wait_for(lambda each=each: "populated 0" in (each / "cgroup.events").read_text())
        each.rmdir()
