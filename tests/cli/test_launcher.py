"""The native command that starts Python is not noticed."""

import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import vdsoscope
from tests.support import running, subject, without_privilege


def test_a_link_to_it_works_from_any_folder(installed, tmp_path):
    (tmp_path / "linked").symlink_to(installed)
    for command, options in (("./linked", {"cwd": tmp_path}), ("linked", {"env": {"PATH": str(tmp_path)}})):
        shown = subprocess.check_output([command, "--version"], text=True, **options)
        assert shown == f"vdsoscope {vdsoscope.__version__}\n"


def test_the_script_may_lie_beside_a_link_on_the_way(installed, tmp_path):
    """As uv can install it: the launcher is a link into a cache, and PATH has a link to that link."""
    for folder in ("cache", "environment", "path"):
        (tmp_path / folder).mkdir()
    shutil.copy(installed, tmp_path / "cache")
    shutil.copy(Path(installed).with_name("_vdsoscope"), tmp_path / "environment")
    (tmp_path / "environment/vdsoscope").symlink_to(tmp_path / "cache/vdsoscope")
    (tmp_path / "path/vdsoscope").symlink_to("../environment/vdsoscope")
    assert subprocess.check_output([tmp_path / "path/vdsoscope", "--version"]).startswith(b"vdsoscope ")


@pytest.mark.parametrize(("command", "status"), [("info", 3), ("trace", 125)])
def test_a_copy_of_it_says_what_to_do(installed, tmp_path, command, status):
    done = subprocess.run([shutil.copy(installed, tmp_path), command], capture_output=True, text=True)
    assert done.returncode == status
    assert "Link to the installed vdsoscope" in done.stderr


@pytest.mark.parametrize(
    ("shut", "cause", "remedy"),
    [
        ("home", "cannot run its Python, {folder}/home/python: Permission denied", "a Python that this user may run"),
        ("home/python", "cannot run its Python, {folder}/home/python: Permission", "a Python that this user may run"),
        ("_vdsoscope", "cannot run {folder}/_vdsoscope: Permission denied", "Let this user read and run it"),
        (None, "cannot run its Python, {folder}/home/python: No such file", "has moved"),
    ],
)
def test_an_install_that_cannot_start_names_the_true_cause(tmp_path, shut, cause, remedy):
    shutil.copy(Path(vdsoscope.__file__).with_name("_native") / "launcher", tmp_path / "vdsoscope")
    (tmp_path / "link").symlink_to("vdsoscope")
    (tmp_path / "_vdsoscope").write_text(f"#!{tmp_path}/python -E\n")
    (tmp_path / "_vdsoscope").chmod(0o755)
    (tmp_path / "python").symlink_to(tmp_path / "home/python")
    (tmp_path / "home").mkdir()
    if shut:
        shutil.copy("/bin/true", tmp_path / "home/python")
        (tmp_path / shut).chmod(0)
    done = subprocess.run([*without_privilege(), tmp_path / "link", "info"], capture_output=True, text=True)
    (tmp_path / "home").chmod(0o700)
    assert (done.returncode, cause.format(folder=tmp_path) in done.stderr, remedy in done.stderr) == (3, True, True)


def test_the_process_is_found_by_its_name_and_its_arguments(installed):
    with running(installed, "trace", "-c", subject("on_request.c"), stderr=subprocess.DEVNULL) as process:
        assert Path(f"/proc/{process.pid}/comm").read_text() == "vdsoscope\n"
        assert "vdsoscope\0trace\0" in Path(f"/proc/{process.pid}/cmdline").read_text()
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
