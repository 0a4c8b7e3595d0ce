"""A program is refused or reported exactly when tracing it takes privileges away.

The kernel is the judge: each case also runs the program untraced, and compares what it says that it has.
"""

import os
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from tests.support import run, tool, x86_only

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give privileges to a file")

NOBODY = 65534
NET_BIND_SERVICE = 1 << 10
SHOW = ["-E", "^(Uid|Gid|CapPrm)", "/proc/self/status"]
LOSS = "without those privileges"

# An ordinary user but for its id, which lets it read this checkout.
USER = ["setpriv", "--securebits=+noroot", "--inh-caps=-all"]
ROOT_IN_CONTAINER = ["setpriv", "--bounding-set=-sys_ptrace,-sys_admin"]
DEBUGGER_IN_CONTAINER = ["setpriv", "--bounding-set=-sys_admin"]


def capabilities(permitted=0, inheritable=0, effective=False, root=None):
    def give(path):
        stored = struct.pack("<5I", (2 if root is None else 3) << 24 | effective, permitted, inheritable, 0, 0)
        os.setxattr(path, "security.capability", stored + (b"" if root is None else struct.pack("<I", root)))

    return give


def owned(mode, user=NOBODY):
    def give(path):
        os.chown(path, user, user)
        path.chmod(mode)

    return give


EFFECTIVE = capabilities(NET_BIND_SERVICE, effective=True)
PERMITTED = capabilities(NET_BIND_SERVICE)
INHERITABLE = capabilities(inheritable=NET_BIND_SERVICE)
SET_UID = owned(0o4755)


@pytest.fixture
def program(tmp_path):
    tool("setpriv")
    if os.statvfs(tmp_path).f_flag & os.ST_NOSUID:
        pytest.skip("needs a temporary folder that is not mounted nosuid")
    return tmp_path / shutil.copy(tool("grep"), tmp_path / "grep")


def check(command, under, loses, options=()):
    """Returns what vdsoscope says of the command. `env` sheds the capabilities that setpriv itself still has."""
    untraced = subprocess.run([*under, "env", *command], capture_output=True, text=True, check=True).stdout
    descendant = run("trace", "-c", *options, "--", "env", *command, under=under)
    assert (descendant.stdout != untraced, LOSS in descendant.stderr) == (loses, loses)
    direct = run("trace", "-c", *options, "--", *command, under=under, status=125 if loses else 0)
    assert (direct.stdout, LOSS in direct.stderr) == ("" if loses else untraced, loses)
    return direct.stderr


CASES = {
    "effective": (EFFECTIVE, USER, "has file capabilities"),
    "permitted": (PERMITTED, USER, "has file capabilities"),
    "inheritable": (INHERITABLE, [*USER[:2], "--inh-caps=+net_bind_service"], "has file capabilities"),
    "set-uid": (SET_UID, USER, "is set-uid"),
    "set-gid": (owned(0o2755), USER, "is set-gid"),
    "nothing to inherit": (INHERITABLE, USER, None),
    "held already": (EFFECTIVE, [*USER[:2], "--inh-caps=+net_bind_service", "--ambient-caps=+net_bind_service"], None),
    "empty bounding set": (PERMITTED, [*USER, "--bounding-set=-all"], None),
    "capabilities with no_new_privs": (PERMITTED, [*USER, "--no-new-privs"], None),
    "set-uid with no_new_privs": (SET_UID, [*USER, "--no-new-privs"], None),
    "set-gid that only marks locks": (owned(0o2745), USER, None),
    "of another user namespace": (capabilities(NET_BIND_SERVICE, effective=True, root=NOBODY), USER, None),
    "root": (EFFECTIVE, [], None),
    "root without CAP_SYS_PTRACE": (EFFECTIVE, ROOT_IN_CONTAINER, None),
    "set-uid for root with CAP_SETUID": (SET_UID, ROOT_IN_CONTAINER, None),
    "an owner that is not mapped": (SET_UID, ["unshare", "--map-root-user", *USER], None),
    "in a user namespace": (EFFECTIVE, ["unshare", "--map-root-user", *USER], "has file capabilities"),
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("give", "under", "reason"), CASES.values(), ids=CASES)
def test_only_a_real_loss_counts(program, give, under, reason):
    if "unshare" in under and subprocess.run([*under, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs user namespaces")
    give(program)
    said = check([program, *SHOW], under, loses=reason is not None)
    assert reason is None or reason in said


@pytest.mark.slow
@pytest.mark.parametrize("give", [EFFECTIVE, SET_UID], ids=["capabilities", "set-uid"])
def test_a_nosuid_mount_gives_nothing_anyway(program, give):
    give(program)
    remount = f'mount --bind -o nosuid {program.parent} {program.parent} && exec "$@"'
    under = [tool("unshare"), "--mount", "sh", "-c", remount, "sh", *USER]
    if subprocess.run([*under, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs the right to make pid and mount namespaces")
    check([program, *SHOW], under, loses=False)


@pytest.mark.slow
@pytest.mark.parametrize("privileged", ["interpreter", "script"])
def test_a_script_has_the_privileges_of_its_interpreter(program, privileged):
    (script := program.with_name("script")).write_text(f"#!{program} -f\n^Uid\n^CapPrm\n")
    script.chmod(0o755)
    SET_UID(script)
    EFFECTIVE(script if privileged == "script" else program)
    check([script, "/proc/self/status"], USER, loses=privileged == "interpreter")


@pytest.mark.slow
def test_a_command_that_cannot_be_read(program):
    owned(0o711)(program)
    EFFECTIVE(program)
    done = run("trace", "-c", "--", program, *SHOW, under=USER, status=125)
    assert (done.stdout, LOSS in done.stderr) == ("", True)


@pytest.mark.slow
def test_root_would_have_got_its_capabilities_back(program):
    drop = [tool("capsh"), "--caps=cap_chown=ep", f"--shell={program}", "--", *SHOW]
    untraced = subprocess.run([*ROOT_IN_CONTAINER, *drop], capture_output=True, text=True, check=True).stdout
    done = run("trace", "-c", "--", *drop, under=ROOT_IN_CONTAINER)
    assert (done.stdout != untraced, LOSS in done.stderr) == (True, True)


@x86_only
@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "under", "prefix", "loses"),
    [
        ([], DEBUGGER_IN_CONTAINER, [], False),
        (["--all"], DEBUGGER_IN_CONTAINER, [], True),
        (["--all"], [*DEBUGGER_IN_CONTAINER, "--no-new-privs"], [], False),
        (["--all"], DEBUGGER_IN_CONTAINER, ["setpriv", "--no-new-privs"], False),
        (["--all"], [], [], False),
    ],
    ids=["no filter", "our no_new_privs", "the user's", "the program's", "root"],
)
def test_the_vsyscall_filter_may_need_no_new_privs(program, options, under, prefix, loses):
    if "[vsyscall]" not in Path("/proc/self/maps").read_text():
        pytest.skip("needs the vsyscall page")
    SET_UID(program)
    check([*prefix, program, *SHOW], under, loses, options)
