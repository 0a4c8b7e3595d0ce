import os
import sysconfig

import pytest

import vdsoscope
from tests.support import CORPUS, MACHINE, ROOT, has, need_i386, subject

pytest_plugins = ["tests.expected_skips"]


def pytest_configure():
    """Keep the plans of the tests' traces out of the real home folder. Go's and matplotlib's caches move with them."""
    (ROOT / ".cache" / "tests").mkdir(parents=True, exist_ok=True)
    os.environ["XDG_CACHE_HOME"] = str(ROOT / ".cache" / "tests")


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    has_quick_case = set()
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if parameters.get("path") in CORPUS:
            item.add_marker("slow")
        if any("empty parameter set for (path)" in mark.kwargs.get("reason", "") for mark in item.iter_markers("skip")):
            item.add_marker(pytest.mark.skip(reason="needs a corpus of real images (VDSOSCOPE_CORPUS)"), append=False)
        if item.get_closest_marker("mostly_slow") and not item.get_closest_marker("slow"):
            function = item.path, item.originalname
            if function in has_quick_case:
                item.add_marker("slow")
            has_quick_case.add(function)


@pytest.fixture(params=[MACHINE, "i386"])
def abi(request):
    if request.param == "i386":
        need_i386()
    return request.param


@pytest.fixture
def calls(abi):
    return subject("calls.c", *["-m32"] * (abi == "i386"))


@pytest.fixture(scope="session")
def slow():
    """1 if a fine clock reading falls back to a syscall here, else 0."""
    return int(not has("fast-clock"))


@pytest.fixture
def installed():
    """The command as users start it. The other tests go by `python -m`."""
    return os.path.join(sysconfig.get_path("scripts"), "vdsoscope")


@pytest.fixture
def dumped(abi, tmp_path):
    return vdsoscope.dump(tmp_path / "vdso.so", abi=abi).path
