"""Runs in a guest: survey.py FOLDER. Each step in steps.json is a command line; the outcomes go to results.json.

Python starts slowly under emulation, so each step is a fork that has vdsoscope imported already.
"""

import ctypes
import importlib
import json
import os
import pkgutil
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import vdsoscope
from vdsoscope.cli import main

CLONE_NEWTIME = 0x80


def enter_time_namespace():
    """Only a child is in it."""
    assert ctypes.CDLL(None).unshare(CLONE_NEWTIME) == 0
    Path("/proc/self/timens_offsets").write_text("monotonic 1000 5\nboottime 2000 0")
    if pid := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def run(words):
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        if not (pid := os.fork()):
            try:
                os.dup2(out.fileno(), 1), os.dup2(err.fileno(), 2)
                if words[0] == "TIMENS":
                    enter_time_namespace()
                sys.argv[1:] = words[words[0] == "TIMENS" :]
                main()
            except BaseException:
                traceback.print_exc()
            os._exit(99)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        out.seek(0), err.seek(0)
        return {"status": status, "stdout": out.read(), "stderr": err.read()}


def attach(program, rounds):
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        before = vdsoscope.dump(pid=child.pid).data
        reports = [vdsoscope.trace(pid=child.pid, duration=0.2, log=[None, os.devnull][n % 2]) for n in range(rounds)]
        restored = vdsoscope.dump(pid=child.pid).data == before
        child.stdin.close()
        problems = [each.reason for report in reports for each in report.not_watched if each.pid]
        return {
            "restored": restored,
            "status": child.wait(),
            "problems": problems,
            "totals": [r.total for r in reports],
        }


def without_btf():
    from vdsoscope.host.datapage.btf import Btf

    original, Btf.of_kernel = Btf.of_kernel, lambda: Btf(b"")
    result = run(["vvar", "--json"])
    Btf.of_kernel = original
    return result


if __name__ == "__main__":
    import typer  # noqa: F401

    for module in pkgutil.walk_packages(vdsoscope.__path__, "vdsoscope."):
        if not module.name.endswith("__main__") and "_native" not in module.name:
            importlib.import_module(module.name)
    folder = Path(sys.argv[1])
    special = {"ATTACH": attach, "WITHOUT_BTF": without_btf, "SHELL": subprocess.getoutput}
    steps = json.loads((folder / "steps.json").read_text())
    results = {name: special[w[0]](*w[1:]) if w[0] in special else run(w) for name, w in steps.items()}
    (folder / "results.json").write_text(json.dumps(results))
