import pytest

import vdsoscope
from tests.support import MACHINE, need_i386


@pytest.fixture(params=[MACHINE, "i386"])
def abi(request):
    if request.param == "i386":
        need_i386()
    return request.param


@pytest.fixture
def dumped(abi, tmp_path):
    return vdsoscope.dump(tmp_path / "vdso.so", abi=abi).path
