"""The build refuses what would only fail later, on someone else's machine."""

import importlib.util
import os
import subprocess
import zipfile

import pytest

from native import wheels
from native.compile import HOOK, compile_helper
from tests.support import MACHINE, tool

CALLS_OUT = "void elsewhere(void); void enter_hook(void) { elsewhere(); }"
KEEPS_DATA = "static int calls; int enter_hook(void) { return ++calls; }"
WITHOUT_SCRIPT = [flag for flag in HOOK if not flag.startswith("-Wl,-T")]


def compile_hook(folder, source, flags):
    (folder / "hook.c").write_text(source)
    compile_helper([tool("cc"), *flags, str(folder / "hook.c")], folder / f"hook-{MACHINE}")


@pytest.mark.parametrize(
    ("source", "flags", "fault"),
    [
        ("void enter_hook(void) {}", [*HOOK, "-Wl,--gc-sections"], "it is empty"),
        (CALLS_OUT, [*HOOK, "-c"], "it is not linked"),
        (CALLS_OUT, [*WITHOUT_SCRIPT, "-Wl,-z,undefs"], r"not linked into one block, .*\.rela\.plt"),
        (KEEPS_DATA, WITHOUT_SCRIPT, r"not linked into one block, .*\.bss"),
    ],
)
def test_a_hook_that_is_empty_or_unlinked_fails_the_build(tmp_path, source, flags, fault):
    with pytest.raises(SystemExit, match=fault):
        compile_hook(tmp_path, source, flags)
    assert os.listdir(tmp_path) == ["hook.c"]


@pytest.mark.parametrize("source", [CALLS_OUT, KEEPS_DATA])
def test_the_linker_refuses_a_libcall_and_data(tmp_path, source):
    with pytest.raises(subprocess.CalledProcessError):
        compile_hook(tmp_path, source, HOOK)


@pytest.mark.slow
def test_a_wheel_that_needs_a_newer_glibc_than_its_tag_says_is_refused(tmp_path):
    if not importlib.util.find_spec("auditwheel"):
        pytest.skip("needs auditwheel, which `make wheels` installs")
    (tmp_path / "new.c").write_text("int gettid(void); int main(void) { return gettid(); }")  # glibc 2.30
    subprocess.run([tool("cc"), "new.c", "-o", "new"], cwd=tmp_path, check=True)
    wheel = tmp_path / f"new-1-py3-none-manylinux_2_28_{MACHINE}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.write(tmp_path / "new", "new/helper")
        archive.writestr("new-1.dist-info/RECORD", "new/helper,,\nnew-1.dist-info/RECORD,,\n")
    with pytest.raises(SystemExit, match="auditwheel gives it manylinux_2_3"):
        wheels.check_tag(wheel, MACHINE)
