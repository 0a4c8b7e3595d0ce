import contextlib
import json
import signal
import struct
import subprocess
import sys
import time

import pytest

import vdsoscope
from fixtures import machine
from tests.support import COMMAND, report, run, running, tool
from vdsoscope.host.datapage import layouts, paravirtual
from vdsoscope.host.datapage.btf import Btf
from vdsoscope.host.datapage.sampler import Sampler
from vdsoscope.host.live import machine_vdso


def test_the_arithmetic_can_be_checked_by_hand(slow):
    before = time.monotonic_ns()
    page = report("vvar")
    assert (page["validated"], page["seq"] % 2, page["clock_mode"] == 0) == (True, 0, bool(slow))
    assert all(check["error_ns"] <= 1000 for check in page["clocks"])
    for c in (check for check in page["clocks"] if check["clock"] == "CLOCK_MONOTONIC"):
        fraction = c["base_fraction"] + (c["cycles"] - c["cycle_last"]) * c["mult"] >> c["shift"]
        assert before < c["base_seconds"] * 10**9 + fraction + c["namespace_offset_ns"] < time.monotonic_ns()


def test_all_that_is_shown_comes_from_one_copy_of_the_page(monkeypatch):
    honest = Sampler.sample

    def after_a_tick(self, page, *clock):
        if clock == (time.CLOCK_MONOTONIC,):
            tick = honest(self, page).before
            while honest(self, page).before == tick:
                pass
        return honest(self, page, *clock)

    monkeypatch.setattr(Sampler, "sample", after_a_tick)
    page = vdsoscope.vvar()
    assert page.validated
    assert {check.cycle_last for check in page.clocks} <= {page.cycle_last, None}


def test_the_known_layouts_agree_with_btf(monkeypatch):
    first = vdsoscope.vvar()
    monkeypatch.setattr(Btf, "of_kernel", lambda: Btf(b"not BTF"))
    second = vdsoscope.vvar()
    assert (second.validated, second.shift, second.clock_mode) == (True, first.shift, first.clock_mode)
    assert second.layout.startswith("known")


def test_a_wrong_layout_gives_raw_bytes_and_no_fields(monkeypatch):
    wrong = [layout._replace(main=layout.main + 16) for layout in layouts.candidates(Btf.of_kernel())]
    monkeypatch.setattr(layouts, "candidates", lambda _: wrong)
    page = vdsoscope.vvar()
    assert (page.validated, page.layout, page.mult, page.clocks, len(page.raw)) == (False, None, None, (), 4096)
    assert "Fields have no names" in vdsoscope.disasm("clock_gettime").limits


def test_a_page_that_gives_another_time_does_not_validate(monkeypatch):
    honest = Sampler.sample

    def a_second_off(self, *arguments):
        sample = honest(self, *arguments)
        return sample and sample._replace(before=sample.before + 10**9, after=sample.after + 10**9)

    monkeypatch.setattr(Sampler, "sample", a_second_off)
    assert not vdsoscope.vvar().validated


def test_a_time_namespace():
    under = [tool("unshare"), "--map-root-user", "--time", "--monotonic=500", "--boottime=-1", "--fork"]
    if subprocess.run([*under, "true"], capture_output=True).returncode:
        pytest.skip("needs user and time namespaces")
    assert report("vvar", under=under)["time_namespace"] == {"monotonic_ns": 500 * 10**9, "boottime_ns": -(10**9)}


def test_pvclock_arithmetic_keeps_time():
    if not machine.has_pvclock_page():
        pytest.skip("needs a hypervisor's clock page")
    vdso = machine_vdso()
    with Sampler(vdso) as sampler:
        at = paravirtual.clock_pages(vdso)["pvclock"]
        first = sampler.sample(at, 4)
        time.sleep(0.05)
        second = sampler.sample(at, 4)
    start, end = (paravirtual.cycles("pvclock", s.page, s.counter) for s in (first, second))
    assert 0.999 * (second.before - first.after) < end - start < 1.001 * (second.after - first.before)


def test_hyper_v_arithmetic():
    assert paravirtual.cycles("hvclock", struct.pack("IIQq", 1, 0, 1 << 62, -5), 400) == 95


def test_watch_shows_the_page_changing():
    def as_in_the_foreground():  # a background job ignores SIGINT
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [*COMMAND, "vvar", "--watch", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=as_in_the_foreground) as child:
        first, second = (json.loads(child.stdout.readline()) for _ in range(2))
        child.send_signal(signal.SIGINT)
        child.communicate()
    assert (child.returncode, first["seq"] < second["seq"]) == (0, True)


@pytest.mark.mostly_slow
def test_fields(abi):
    text = run("disasm", "clock_gettime", "--abi", abi).stdout
    assert all(f"reads {name}" in text for name in ("seq", "clock_mode"))


@contextlib.contextmanager
def in_time_namespace(script):
    """The pid of a Python that runs the script in a namespace, which `unshare` made but is not in itself."""
    under = [tool("unshare"), "--map-root-user", "--time", "--monotonic=500", "--boottime=-1", "--fork"]
    if subprocess.run([*under, "true"], capture_output=True).returncode:
        pytest.skip("needs user and time namespaces")
    script += "\nimport os; print('ready', os.getpid(), sep='\\n', flush=True); input()"
    with running(*under, sys.executable, "-c", script, stderr=subprocess.DEVNULL) as maker:
        yield maker.pid, int(maker.stdout.readline())


@pytest.mark.slow
@pytest.mark.parametrize("script", ["", "import ctypes; assert ctypes.CDLL(None).unshare(0x80) == 0"])
def test_the_namespace_of_another_process_even_after_it_made_one_for_its_children(script):
    with in_time_namespace(script) as (maker, inside):
        before = time.monotonic_ns()
        page = report("vvar", "--pid", inside)
        assert page["time_namespace"] == {"monotonic_ns": 500 * 10**9, "boottime_ns": -(10**9)}
        (coarse,) = (check for check in page["clocks"] if check["clock"] == "CLOCK_MONOTONIC_COARSE")
        assert before - 10**9 < coarse["computed_ns"] - 500 * 10**9 < time.monotonic_ns()
        assert vdsoscope.vvar(pid=maker).time_namespace == vdsoscope.vvar().time_namespace
        assert f"Process {inside} is in a time namespace" in run("vvar", "--pid", inside).stdout


def test_a_pid_that_does_not_exist():
    assert "no process" in run("vvar", "--pid", 2**22 + 1, status=2).stderr
