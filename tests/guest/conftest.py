import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.guest.matrix import GUESTS, survey
from tests.guest.qemu import TOOLS
from tests.support import MACHINE, tool


def pytest_generate_tests(metafunc):
    """A test that takes `guest` runs for each, or for those that its `where` mark picks."""
    if "guest" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("where")
        metafunc.parametrize("guest", list(filter(mark and mark.kwargs["holds"], GUESTS)), ids=str)


@pytest.fixture(scope="session")
def surveys(request):
    """Every guest that a chosen test needs boots once, several at a time."""
    if MACHINE != "x86_64":
        pytest.skip("needs an x86-64 host")
    for name in (*TOOLS, "go"):
        tool(name)
    needed = {getattr(item, "callspec", None) and item.callspec.params.get("guest") for item in request.session.items}
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 6)) as pool:
        yield {guest: pool.submit(survey, guest) for guest in GUESTS if guest in needed}


class Outcomes(dict):
    def text(self, step, status=0):
        outcome = self[step]
        assert outcome["status"] == status, outcome
        return outcome["stdout"] + outcome["stderr"]

    def json(self, step, status=0):
        return json.loads(self.text(step, status).removeprefix("ok\n"))

    def summary(self, step):
        """Of a trace: the whole of a count, or the last line of a log."""
        assert self[step]["status"] == 0, self[step]
        written = self[step]["stderr"]
        return json.loads(written if written.startswith("{\n") else written.splitlines()[-1])

    def part(self, step):
        return Outcomes(self[step])

    def log(self, step, status=0):
        return list(map(json.loads, self.text(step, status).removeprefix("ok\n").splitlines()))


@pytest.fixture
def seen(guest, surveys):
    return Outcomes(surveys[guest].result())
