"""The environment and the folder that are meant for the command reach the command, and nothing of vdsoscope's."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import vdsoscope
from tests.support import COMMAND, subject

NAMESAKES = ("select", "socket", "dataclasses", "typer", "capstone", "lief", "symbolic")


def write_app(folder, modules):
    """Modules with the names of some that vdsoscope needs. Each says so if it is run."""
    folder.mkdir(exist_ok=True)
    for name in modules:
        (folder / f"{name}.py").write_text(f"open({str(folder / 'ran')!r}, 'a').write('{name} ')\n")
    return folder


def output_of(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def roll(tmp_path):
    """The variables that make each program write its name into the file ROLL."""
    return {"ROLL": str(tmp_path / "roll"), "LD_PRELOAD": subject("roll_call.c", "-shared", "-fPIC")}


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "variables",
    [
        {"PYTHONPATH": "."},
        {"PYTHONHOME": "/no/such"},
        {"PYTHONIOENCODING": "no-such", "PYTHONHASHSEED": "bad", "PYTHONVERBOSE": "1", "PYTHONPLATLIBDIR": "none"},
    ],
    ids=" ".join,
)
def test_pythons_variables_reach_the_command_alone_and_in_their_order(installed, tmp_path, variables):
    write_app(tmp_path, [*NAMESAKES, "sitecustomize"])
    environment = {"A": "first", **variables, "LD_BIND_NOW": "1", "PATH": os.environ["PATH"], "Z": "a=b\nc"}
    traced = output_of([installed, "trace", "-c", "env", "-0"], env=environment, cwd=tmp_path)
    assert traced == output_of(["env", "-0"], env=environment)
    assert not (tmp_path / "ran").exists()


def test_other_commands_ignore_pythons_variables_too(installed):
    assert output_of([installed, "--version"], env={"PYTHONHOME": "/no/such"}).startswith("vdsoscope ")


def test_the_user_base_that_vdsoscope_is_installed_in_is_kept(installed, tmp_path):
    """`PYTHONUSERBASE=folder pip install --user` puts the command in folder/bin."""
    (tmp_path / "bin").mkdir()
    launcher = shutil.copy(installed, tmp_path / "bin")
    (script := tmp_path / "bin/_vdsoscope").write_text('#!/bin/sh\necho "base=$PYTHONUSERBASE"\n')
    script.chmod(0o755)
    assert output_of([launcher], env={"PYTHONUSERBASE": str(tmp_path)}) == f"base={tmp_path}\n"
    assert output_of([launcher], env={"PYTHONUSERBASE": sys.prefix}) == "base=\n"


@pytest.mark.mostly_slow
@pytest.mark.parametrize("how", ["folder", "PYTHONPATH"])
def test_python_m_prefers_its_own_modules(tmp_path, how):
    app = write_app(tmp_path / "app", NAMESAKES)
    path = os.pathsep.join(filter(None, [str(app) * (how == "PYTHONPATH"), os.environ.get("PYTHONPATH")]))
    options = {"cwd": app if how == "folder" else tmp_path, "env": {**os.environ, "PYTHONPATH": path}}
    assert output_of([*COMMAND, "trace", "-c", "printenv", "PYTHONPATH"], **options) == f"{path}\n"
    assert not (app / "ran").exists()


@pytest.mark.slow
def test_the_apis_python_children_run_none_of_the_programs_modules(tmp_path):
    app = write_app(tmp_path, [*NAMESAKES, "sitecustomize"])
    script = f"""if True:
        import os, sys, time, vdsoscope
        block = vdsoscope.watch(only="wall")
        vdsoscope.dump(symbols=True)
        vdsoscope.trace(["date"], by="caller", stdout=2)
        sys.path.insert(0, {str(app)!r})
        os.environ["PYTHONPATH"] = {str(app)!r}
        with block:
            time.time()
        vdsoscope.dump(symbols=True)
        print(block.report.total)
    """
    assert output_of([sys.executable, "-c", script]) == "1\n"
    assert not (app / "ran").exists()


def test_a_preloaded_library_reaches_the_command_alone(installed, roll):
    output_of([installed, "trace", "-c", "true"], env={**os.environ, **roll})
    loaders = Path(roll["ROLL"]).read_text().split()
    assert [name for name in loaders if name != "vdsoscope"] == ["true"]  # the launcher is static only where it can be


def test_the_apis_environment_and_folder_reach_the_command_alone(roll, tmp_path):
    script = 'readlink /proc/$PPID/cwd; pwd -P; tr "\\0" " " </proc/$PPID/environ; cat /proc/$PPID/cmdline'
    with open(tmp_path / "output", "w") as stdout:
        vdsoscope.trace(["/bin/sh", "-c", script], env={**roll, "TOKEN": "secret"}, cwd=tmp_path, stdout=stdout)
    tracers_folder, commands_folder, rest = (tmp_path / "output").read_text().split("\n", 2)
    assert (tracers_folder, commands_folder) == (os.getcwd(), str(tmp_path.resolve()))
    assert "TOKEN=secret" not in rest
    assert set(Path(roll["ROLL"]).read_text().split()) == {"sh", "readlink", "tr", "cat"}


@pytest.mark.slow
def test_the_watcher_and_its_tracer_load_no_preloaded_library(roll):
    script = "import vdsoscope\nwith vdsoscope.watch(): pass"
    output_of([sys.executable, "-c", script], env={**os.environ, **roll})
    assert Path(roll["ROLL"]).read_text().split() == [os.path.basename(sys.executable)]


def test_an_empty_environment_stays_empty_and_none_is_this_processs_own(tmp_path):
    os.putenv("SET_BEHIND_PYTHONS_BACK", "1")
    try:
        for environment in ({}, None):
            with open(tmp_path / "output", "w") as stdout:
                vdsoscope.trace([shutil.which("env")], env=environment, stdout=stdout)
            assert (tmp_path / "output").read_text() == output_of([shutil.which("env")], env=environment)
    finally:
        os.unsetenv("SET_BEHIND_PYTHONS_BACK")


@pytest.mark.parametrize("environment", [{"A=B": "c"}, {"A": "b\0C=d"}, {"A": 1}])
def test_an_impossible_environment_is_refused(environment):
    with pytest.raises(vdsoscope.InputError, match="environment variable"):
        vdsoscope.trace(["/bin/true"], env=environment)


@pytest.mark.slow
def test_watch_names_no_ptracer_where_it_needs_none(tmp_path):
    """The kernel cannot be asked for the present choice, so the program notes its own calls of prctl."""
    script = """if True:
        import ctypes, sys, vdsoscope
        PR_SET_PTRACER, PR_SET_PTRACER_ANY = 0x59616D61, -1
        ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(PR_SET_PTRACER_ANY), 0, 0, 0)
        sys.addaudithook(lambda event, details: event == "ctypes.dlsym" and details[1] == "prctl" and print("prctl"))
        with vdsoscope.watch() as seen:
            pass
        print(seen.report.complete)
    """
    assert output_of([sys.executable, "-c", script]) == "True\n"
