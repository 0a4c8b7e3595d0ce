"""A cached plan is used only for the image and the build that it was made for."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import vdsoscope
from tests.support import MACHINE, counted, wait_for
from vdsoscope.engine import cache
from vdsoscope.engine.patching import plan, planner
from vdsoscope.host.live import machine_vdso

PACKAGE = Path(vdsoscope.__file__).parent
# It prints the modules that were loaded for this machine's plan. Its argument is code to run before it asks.
ASKING = """
import json, sys
from vdsoscope.engine.patching.plan import plan_for
exec(sys.argv[1])
assert plan_for(sys.stdin.buffer.read()).packed
print(json.dumps(list(sys.modules)))
"""

plan_for = plan.plan_for.__wrapped__  # without the cache in memory


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "vdsoscope"


@pytest.fixture(scope="module")
def image():
    return machine_vdso().data


@pytest.fixture
def planned(monkeypatch):
    """The images that the planner is given from now on."""
    images, make_plan = [], planner.make_plan

    def note_and_plan(image):
        images.append(image)
        return make_plan(image)

    monkeypatch.setattr(planner, "make_plan", note_and_plan)
    return images


@pytest.fixture
def copy(tmp_path):
    """A folder with a copy of the package and of one library, which a test may edit."""
    import system_calls

    for package in (PACKAGE, Path(system_calls.__file__).parent):
        shutil.copytree(package, tmp_path / "copy" / package.name)
    let_a_tick_pass()
    return tmp_path / "copy"


def let_a_tick_pass():
    """The kernel gives a process's start in ticks, and a file must be older than that."""
    later = time.time() + 2 / os.sysconf("SC_CLK_TCK")
    wait_for(lambda: time.time() > later)


def modules_loaded(image, cwd=None, first=""):
    done = subprocess.run([sys.executable, "-c", ASKING, first], input=image, cwd=cwd, capture_output=True)
    assert done.returncode == 0, done.stderr
    return set(json.loads(done.stdout))


def plans_afresh(image, cwd, first=""):
    return planner.__name__ in modules_loaded(image, cwd, first)


def test_the_cached_plan_is_the_planners(abi, planned):
    image = machine_vdso(abi).data
    first = plan_for(image)
    assert first.packed
    assert plan_for(image) == first
    assert planned == [image]


def test_a_refusal_and_every_other_field_come_back(monkeypatch):
    made = plan.Plan(b"\0\xff", "a reason", ("time",), (("odd\udcff", "why"),), ("time",))
    monkeypatch.setattr(planner, "make_plan", lambda image: made)
    plan_for(b"image")
    monkeypatch.delattr(planner, "make_plan")
    assert plan_for(b"image") == made


@pytest.mark.parametrize("keys_collide", [False, True])
def test_another_image_gets_its_own_plan(image, planned, monkeypatch, keys_collide):
    if keys_collide:
        monkeypatch.setattr(plan, "_key", lambda build, image: b"same")
    other = image[:-1] + b"\x01"
    plan_for(image)
    plan_for(other)
    assert planned == [image, other]


def test_another_cpu_gets_its_own_plan(image, planned, monkeypatch):
    for flags in ({"tsc"}, {"tsc", "user_shstk"}, {"tsc"}):
        monkeypatch.setattr(plan, "cpu_flags", flags.copy)
        plan_for(image)
    assert planned == [image, image]


@pytest.mark.parametrize("content", [b"", b"\xff", b"[]", b"{}", b"null"])
def test_a_sound_file_that_holds_no_plan_is_replaced(image, planned, folder, content):
    right = plan_for(image)
    (path,) = folder.iterdir()
    cache.store(bytes.fromhex(path.stem), content)
    assert [plan_for(image), plan_for(image)] == [right, right]
    assert planned == [image, image]


@pytest.mark.slow
def test_a_change_to_the_build_makes_a_new_plan(image, copy):
    assert plans_afresh(image, copy)
    changed = ["engine/patching/thunks.py", "arch/x86.py", "calls.py", f"_native/hook-{MACHINE}"]
    for path in [*(copy / "vdsoscope" / name for name in changed), copy / "system_calls" / "__init__.py"]:
        assert not plans_afresh(image, copy)
        path.write_bytes(path.read_bytes() + b"\n")
        let_a_tick_pass()
        assert plans_afresh(image, copy), path


@pytest.mark.slow
def test_a_process_that_runs_older_code_stores_no_plan_for_the_newer(image, copy, folder):
    upgrade = "import vdsoscope.engine.patching.planner as old; print(file=open(old.__file__, 'a'), flush=True)"
    assert plans_afresh(image, copy, first=upgrade)
    assert not folder.exists()


def test_the_key_covers_all_that_the_planner_imports(image):
    at_start = subprocess.check_output([sys.executable, "-c", "import sys; print(*sys.modules)"], text=True).split()
    loaded = modules_loaded(image).difference(at_start)
    packages = {name.split(".")[0] for name in loaded if not name.startswith("_sysconfigdata")}
    assert packages - sys.stdlib_module_names == {"vdsoscope", *plan.PLANNER_LIBRARIES}
    paths = ["/".join(name.split(".")[1:]) for name in loaded if name.startswith("vdsoscope.")]
    files = {f"{path}.py" for path in paths if not (PACKAGE / path).is_dir()}
    assert {file for file in files if os.path.dirname(file) not in plan.PLANNER_FOLDERS} == {*plan.PLANNER_FILES}


@pytest.mark.slow
def test_a_second_trace_loads_neither_capstone_nor_pyelftools():
    def imports_of_a_trace():
        command = [sys.executable, "-X", "importtime", "-m", "vdsoscope", "trace", "-c", "true"]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        return {"capstone", "elftools"} & set(report.split())

    assert imports_of_a_trace() == {"capstone", "elftools"}
    assert imports_of_a_trace() == set()


@pytest.mark.slow
def test_a_trace_counts_alike_with_no_plan_a_cached_one_and_a_damaged_one(folder):
    first = counted("date")["table"]
    assert first
    assert counted("date")["table"] == first
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes()[:1000])
    assert counted("date")["table"] == first
