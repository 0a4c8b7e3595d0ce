import json
import subprocess

import pytest

import vdsoscope
from tests.support import MACHINE, report, run, subject
from vdsoscope.arch import descriptor
from vdsoscope.arch.base import syscall_numbers

ALLOW, DENY = "SCMP_ACT_ALLOW", "SCMP_ACT_ERRNO"
PROFILE = {"defaultAction": ALLOW, "syscalls": [{"names": ["clock_gettime", "reboot"], "action": DENY}]}


@pytest.fixture
def saved(tmp_path):
    def save(content, encoding="utf-8"):
        (path := tmp_path / "profile.json").write_bytes(
            json.dumps(content, indent=1).replace("\n", "\r\n").encode(encoding)
        )
        return path

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "content", [PROFILE, {"ociVersion": "1.0", "linux": {"seccomp": PROFILE}}], ids=["docker", "oci"]
)
def test_variants(saved, content, encoding):
    data = report("audit", "--seccomp", saved(content, encoding))
    assert (data["mode"], data["bypassed"], data["fallback_denied"]) == (
        "seccomp",
        ["clock_gettime"],
        ["clock_gettime"],
    )


def test_a_real_filter_is_bypassed_as_reported():
    number = syscall_numbers(descriptor(MACHINE).syscalls)["clock_gettime"]
    command = [subject("sandboxed.c"), str(number), subject("read_clock.c")]
    assert [subprocess.run([*command, clock]).returncode for clock in "62"] == [0, -31]


def test_an_allow_list_that_forgets_time64(saved):
    rules = [
        {
            "names": ["clock_gettime", "time", "getcpu", "getrandom", "clock_getres", "clock_getres_time64"],
            "action": ALLOW,
        },
        {"name": "gettimeofday", "action": ALLOW, "includes": {"caps": ["CAP_SYS_TIME"]}},
        {"names": ["clock_gettime64"], "action": ALLOW, "includes": {"arches": ["s390"]}},
    ]
    result = vdsoscope.audit_seccomp(saved({"defaultAction": DENY, "syscalls": rules}))
    assert (result.fallback_denied, result.conditional) == (("clock_gettime64", "gettimeofday"), ("gettimeofday",))


@pytest.mark.parametrize(
    ("rule", "denied", "conditional"),
    [
        ({"action": "SCMP_ACT_LOG"}, False, False),
        ({"action": "SCMP_ACT_NOTIFY"}, True, True),
        ({"action": DENY, "args": [{"index": 0, "value": 1, "op": "SCMP_CMP_EQ"}]}, True, True),
        ({"action": DENY, "includes": {"minKernel": "3.10"}}, True, False),
        ({"action": DENY, "includes": {"minKernel": "999.0"}}, False, False),
        ({"action": DENY, "excludes": {"minKernel": "3.10"}}, False, False),
    ],
)
def test_what_a_rule_decides(saved, rule, denied, conditional):
    result = vdsoscope.audit_seccomp(saved({"defaultAction": ALLOW, "syscalls": [{"name": "gettimeofday", **rule}]}))
    assert (bool(result.fallback_denied), bool(result.conditional)) == (denied, conditional)


@pytest.mark.parametrize(
    ("content", "words"),
    [([], "no seccomp profile"), ({"linux": {}}, "no seccomp profile"), ({"defaultAction": "allow"}, "no known action"),
     ({"defaultAction": ALLOW, "syscalls": [{"names": "time", "action": DENY}]}, "rule 1")],
)  # fmt: skip
def test_bad_profiles(saved, content, words):
    assert words in run("audit", "--seccomp", saved(content), status=2).stderr
