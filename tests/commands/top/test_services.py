"""top on a whole service: --tree and --cgroup."""

import sys

import pytest

import vdsoscope
from tests.commands.top.sampling import access, as_a_user, let_run, one_report, row_of, sampling, spender, spending
from tests.commands.trace.watching import ask, started_in
from tests.support import in_own_mount_namespace, output_of, run, running, subject

SPEND = '"$0" clock_gettime 0 0; :'
# It starts a child in the cgroup, as systemd does. The child spins for a while, and ends.
CLONE_INTO = """if True:
    import ctypes, os, signal, struct, sys, time
    clone3, into_cgroup = 435, 1 << 33
    arguments = struct.pack("11Q", into_cgroup, 0, 0, 0, signal.SIGCHLD, *[0] * 5, os.open(sys.argv[1], os.O_RDONLY))
    child = ctypes.PyDLL(None).syscall(clone3, arguments, ctypes.c_size_t(len(arguments)))
    while child == 0 and time.process_time() < 0.5:
        sum(range(100_000))
    if child:
        print(child > 0 and os.wait()[1] == 0)"""


@pytest.fixture(params=["with every right", "as a user"])
def under(request):
    return as_a_user() if request.param == "as a user" else []


def gaps_of_cgroup(report):
    return [gap["reason"] for gap in report["gaps"] if gap["subject"] == "the cgroup"]


@pytest.mark.mostly_slow
def test_a_tree_has_the_grandchild_and_no_stranger(under):
    with (
        running(*under, "sh", "-c", 'sh -c "$1" "$0"; :', spender(), SPEND) as master,
        spending("clock_gettime", under=under) as stranger,
        sampling("--tree", "-p", master.pid, under=under) as top,
    ):
        worker = int(output_of("pgrep", "-P", int(output_of("pgrep", "-P", master.pid))))
        let_run(worker, 0.1)
        whole = top.finish()
    assert row_of(whole, worker)["vdso_share"] > 0
    assert stranger.pid not in [row["pid"] for row in whole["processes"]]
    assert whole["not_watched"] == []


@pytest.mark.slow
def test_a_cgroup_has_those_below_it_and_no_stranger(cgroup, under):
    path, folder = cgroup
    with (
        started_in(folder / "inner", *under, spender(), "clock_gettime", "0", "0") as member,
        spending("clock_gettime", under=under),
        sampling("--cgroup", path, under=under) as top,
    ):
        let_run(member.pid)
        whole = top.finish()
    assert [row["pid"] for row in whole["processes"]] == [member.pid]
    assert (row_of(whole, member.pid)["vdso_share"] > 0, gaps_of_cgroup(whole)) == (True, [])


@pytest.mark.slow
def test_a_members_new_child_is_no_gap(cgroup, under):
    _, folder = cgroup
    with (
        started_in(folder, *under, "sh", "-c", f"echo ready; read line; {SPEND}", spender()) as master,
        sampling("--cgroup", folder, under=under) as top,
    ):
        ask(master, "go")
        worker = int(output_of("pgrep", "-P", master.pid))
        let_run(worker)
        whole = top.finish()
    assert (row_of(whole, worker)["vdso_share"] > 0, gaps_of_cgroup(whole)) == (True, [])


@pytest.mark.slow
def test_top_waits_in_an_empty_cgroup_and_samples_a_process_that_joins(cgroup, under):
    _, folder = cgroup
    with sampling("--cgroup", folder, under=under) as top:
        assert gaps_of_cgroup(top.next_interval()) == ["no process was found in it"]
        with started_in(folder, *under, spender(), "clock_gettime", "0", "0") as member:
            top.until(lambda part: part["samples"] and not gaps_of_cgroup(part))
            whole = top.finish()
    assert row_of(whole, member.pid)["samples"] > 0
    assert "from outside" in gaps_of_cgroup(whole)[0]
    assert "no process was found in it" not in gaps_of_cgroup(whole)


def reasons_after(action, folder):
    """`action` runs between two of top's looks at the cgroup."""

    class Enough(Exception):
        pass

    def on_interval(part):
        if part.interval > 1:
            raise Enough(" ".join(gap.reason for gap in part.gaps))
        action()

    access()
    with pytest.raises(Enough) as ended:
        vdsoscope.top(cgroup=folder, duration=600, interval=0.1, on_interval=on_interval)
    return str(ended.value)


def test_a_process_that_joins_and_ends_at_once_is_a_gap(cgroup):
    _, folder = cgroup
    with started_in(folder, subject("idle.c")):
        assert "from outside" in reasons_after(
            lambda: output_of("sh", "-c", 'echo 0 >"$0"/cgroup.procs', folder), folder
        )


@pytest.mark.slow
def test_a_process_that_is_created_in_the_cgroup_and_ends_unseen_is_a_gap(cgroup):
    _, folder = cgroup

    def create():
        if output_of(sys.executable, "-c", CLONE_INTO, folder).strip() != "True":
            pytest.skip("needs CLONE_INTO_CGROUP")

    with started_in(folder, subject("idle.c")):
        assert "more CPU time than was sampled" in reasons_after(create, folder)


def test_a_cgroup_that_is_made_anew_is_a_gap(cgroup):
    inner = cgroup[1] / "inner"
    assert "created again" in reasons_after(lambda: (inner.rmdir(), inner.mkdir()), inner)


@pytest.mark.slow
def test_a_descendant_that_proc_hides_is_not_watched():
    user = as_a_user()
    under = [*in_own_mount_namespace("mount -t proc -o hidepid=invisible,gid=65001 proc /proc"), *user]
    shy = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); print('ready', flush=True); open(0).read()"
    with running(*user, "sh", "-c", '"$0" -c "$1"; :', sys.executable, shy) as parent:
        hidden = int(output_of("pgrep", "-P", parent.pid))
        report = one_report("--tree", "-p", parent.pid, "--duration", 0.1, under=under)
    assert [each["pid"] for each in report["not_watched"]] == [hidden]


def test_bad_choices():
    assert "there is no cgroup" in run("top", "--cgroup", "/no/such", status=2).stderr
    with pytest.raises(vdsoscope.InputError, match="empty"):
        vdsoscope.top(cgroup=[])
    access()
    assert "--tree is ignored" in run("top", "--tree", "--duration", 0.01).stderr
