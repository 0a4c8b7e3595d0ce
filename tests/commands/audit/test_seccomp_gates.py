"""No gate of `audit --seccomp` passes over a reading of a rule, an ABI or a document."""

import base64
import gzip
import json
import random
import urllib.parse

import pytest
import yaml

import vdsoscope
from tests.commands.audit.sandboxes import (
    ALLOW,
    BOTH,
    COMPAT,
    DENY,
    KILL,
    NATIVE,
    OLD_CALLS,
    answering,
    assembled,
    compiled,
    kernel_says,
    manifest,
    profile,
    rule,
    save,
)
from tests.support import report, run, x86_only
from vdsoscope.calls import CLOCKS, FINE_CLOCKS
from vdsoscope.commands.audit.seccomp import bpf, filters, vdso_calls
from vdsoscope.gates import Verdict

CLEAN = profile(DENY, rule(ALLOW, *OLD_CALLS))
BROKEN = profile(DENY, rule(ALLOW, "read"))
UNMAPPED = 0x7FFF_0000_0008  # a pointer with an upper half, as one to the stack has
ALL_BUT_CLOCK_GETTIME = rule(ALLOW, *OLD_CALLS[1:])


@pytest.fixture
def gate(tmp_path):
    def verdict(content, keys="fallback_denied,io_uring_bypassed"):
        result = vdsoscope.audit_seccomp(save(tmp_path, content), fail_on=[keys])
        return {(): Verdict.PASSED, ("gaps",): Verdict.UNPROVEN}.get(result.failures, Verdict.FAILED)

    return verdict


def compare(index, operator, value, value_two=0):
    return {"index": index, "op": f"SCMP_CMP_{operator}", "value": value, "valueTwo": value_two}


def allowing_clocks(*tests):
    return profile(DENY, ALL_BUT_CLOCK_GETTIME, *(rule(ALLOW, "clock_gettime", args=args) for args in tests))


# As they are written, each of these allows every fine clock.
MERGED_WRONGLY = {
    "with a range": allowing_clocks([compare(0, "LE", 11)], [compare(1, "EQ", 0), compare(0, "LT", 2)]),
    "without a range": allowing_clocks(
        [compare(0, "MASKED_EQ", 8, 0)],
        [compare(1, "MASKED_EQ", 1, 1), compare(0, "NE", 12)],
        [compare(0, "EQ", 11)],
    ),
    "with a bound past 32 bits": allowing_clocks([compare(0, "LT", 3)], [compare(0, "LT", 2**32 + 1)]),
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", MERGED_WRONGLY)
def test_tests_that_libseccomp_merges_wrongly_fail_the_gate_and_are_mended(gate, tmp_path, name):
    assert gate(MERGED_WRONGLY[name]) == Verdict.FAILED
    path = tmp_path / "profile.json"
    mended = save(tmp_path, vdsoscope.audit_seccomp(path, fix=True).fixed, "mended.json")
    reads = [(NATIVE.numbers["clock_gettime"], clock, UNMAPPED) for clock in FINE_CLOCKS]
    is_denied = [1 in kernel_says("syscall", [program], reads) for program in compiled(path, mended)]
    assert is_denied == [True, False]


@pytest.mark.parametrize(
    "tests",
    [
        [[compare(0, "EQ", clock)] for clock in (*FINE_CLOCKS, 2**64 - 6)],
        [[compare(0, "LE", 7)], [compare(0, "EQ", 11)]],
        [[compare(0, "LT", 12)]],
    ],
)
def test_tests_that_libseccomp_merges_rightly_pass(gate, tests):
    assert gate(allowing_clocks(*tests), "fallback_denied,warnings") == Verdict.PASSED


def generated_tests(chance):
    operators = chance.choice((["EQ"], ["EQ", "NE", "MASKED_EQ"], ["EQ", "NE", "LT", "LE", "GT", "GE", "MASKED_EQ"]))
    indexes = chance.choice(([0], [0, 1], [0, 1, 2]))
    values = [0, 1, 3, 7, 12, *[2**32 + 1] * chance.randrange(2)]
    return [
        [
            compare(index, chance.choice(operators), chance.choice(values), chance.choice(values))
            for index in chance.sample(indexes, chance.randint(1, len(indexes)))
        ]
        for _ in range(chance.randint(2, 4))
    ]


@pytest.mark.slow
def test_no_denial_in_what_libseccomp_compiles_is_missed(tmp_path):
    chance = random.Random(1)
    profiles = [{**allowing_clocks(*generated_tests(chance)), "architectures": BOTH} for _ in range(200)]
    paths = [save(tmp_path, content, f"{n}.json") for n, content in enumerate(profiles)]
    proven_allowed = 0
    for path, program, verdict in zip(paths, compiled(*paths), vdsoscope.audit_seccomp(paths).profiles, strict=True):
        stack = bpf.Stack([bpf.parse(program.read_bytes())])
        reported = {(c.abi, clock) for c in verdict.calls if c.syscall == "clock_gettime" for clock in c.clocks}
        for abi, clock in ((abi, clock) for abi in (NATIVE, COMPAT) for clock in CLOCKS):
            if (abi.name, CLOCKS[clock]) not in reported:
                assert not filters.is_denied(stack.outcomes(abi, "clock_gettime", clock)), path.read_text()
                proven_allowed += 1
    assert proven_allowed > 500


def with_base(base, derived):
    return [manifest("base", base), manifest("app", {**derived, "baseProfileName": "base"})]


WORSE_UNDER_ONE_RUNTIME = {
    "the operator's union allows what the base denies": with_base(
        profile(ALLOW, rule(DENY, "io_uring_setup", "connect")), profile(ALLOW, rule(ALLOW, "io_uring_setup"))
    ),
    "the operator's union allows what the profile denies": with_base(
        profile(ALLOW, rule(ALLOW, "io_uring_setup")), profile(ALLOW, rule(KILL, "io_uring_setup", "connect"))
    ),
    "the base's denial comes first in the joined rules": with_base(profile(DENY, rule(KILL, "gettimeofday")), CLEAN),
    "Podman applies a rule for a newer kernel": profile(
        ALLOW, rule(DENY, "gettimeofday", includes={"minKernel": "999.0"})
    ),
    "Podman opens io_uring whatever the kernel": profile(
        DENY, rule(ALLOW, *OLD_CALLS), rule(ALLOW, "io_uring_setup", includes={"minKernel": "999.0"})
    ),
    "Docker keeps a rule that repeats the default by name alone": profile(
        DENY, rule(DENY, "gettimeofday", errno="ENOSYS"), rule(ALLOW, *OLD_CALLS), defaultErrnoRet=38
    ),
    "crun reads six comparisons of a rule": allowing_clocks([compare(0, "EQ", clock) for clock in range(12)]),
    "containerd ignores includes": {
        "kind": "ConfigMap",
        "data": {"a.json": json.dumps(profile(ALLOW, rule(DENY, "gettimeofday", includes={"arches": ["s390x"]})))},
    },
}


@pytest.mark.parametrize("name", WORSE_UNDER_ONE_RUNTIME)
def test_the_worse_reading_decides(tmp_path, name):
    verdict = vdsoscope.audit_seccomp(save(tmp_path, WORSE_UNDER_ONE_RUNTIME[name])).profiles[-1]
    assert verdict.io_uring or any(map(vdso_calls.is_needed_when_slow, verdict.calls))
    assert any("In that case the action for" in warning for warning in verdict.warnings)


def denylist(*syscalls, checks_architecture=True, refuses_x32=False):
    """As people write one by hand."""
    code = [(0x20, 0, 0, 4), (0x15, 1, 0, NATIVE.audit_arch), (0x06, 0, 0, filters.KILL_PROCESS)] * checks_architecture
    code += [(0x20, 0, 0, 0), *[(0x35, 0, 1, 0x40000000), (0x06, 0, 0, filters.KILL_PROCESS)] * refuses_x32]
    for syscall in syscalls:
        code += [(0x15, 0, 1, NATIVE.numbers[syscall]), (0x06, 0, 0, filters.ERRNO | 1)]
    return assembled(*code, (0x06, 0, 0, filters.ALLOW))


@x86_only
@pytest.mark.parametrize("checks_architecture", [True, False])
def test_x32_numbers_get_round_a_denylist(gate, tmp_path, checks_architecture):
    closed = denylist("io_uring_setup", "connect", checks_architecture=checks_architecture, refuses_x32=True)
    assert gate(closed) == Verdict.PASSED
    assert gate(denylist("io_uring_setup", "connect", checks_architecture=checks_architecture)) == Verdict.FAILED
    assert "x32" in vdsoscope.audit_seccomp(tmp_path / "profile.json").warnings[-1]


@x86_only
def test_a_clock_that_only_x32_lacks_is_found(gate):
    assert gate(answering("clock_gettime", filters.ERRNO | 1, filters.X32)) == Verdict.FAILED


@x86_only
def test_a_profile_that_lists_x32_is_judged_for_it_as_libseccomp_compiles_it(tmp_path):
    path = save(tmp_path, profile(ALLOW, rule(DENY, "gettimeofday"), architectures=[*BOTH, "SCMP_ARCH_X32"]))
    written, real = vdsoscope.audit_seccomp([path, *compiled(path)]).profiles
    assert (written.abis, written.calls) == (real.abis, real.calls)
    assert written.abis == ("x86_64", "i386", "x32")


def test_a_ring_counts_for_a_syscall_that_only_32_bit_programs_are_denied(gate):
    assert gate(profile(ALLOW, rule(DENY, "stat64"), architectures=BOTH)) == Verdict.FAILED


def test_a_program_that_ignores_the_architecture_is_judged_for_each(gate):
    assert gate(answering("clock_gettime64", filters.ERRNO | 1, COMPAT)[16:]) == Verdict.FAILED


def test_a_program_for_an_unknown_architecture_passes_no_gate(gate):
    s390x_only = assembled((0x20, 0, 0, 4), (0x15, 0, 1, 0x80000016), (0x06, 0, 0, filters.ALLOW), (0x06, 0, 0, 0))
    assert gate(s390x_only, "io_uring_bypassed") == Verdict.UNPROVEN


def test_a_vdso_that_could_not_be_tried_passes_no_gate_that_depends_on_it(gate, monkeypatch):
    monkeypatch.setattr(vdso_calls, "served_reads", lambda abi: None)
    content = profile(ALLOW, rule(DENY, "gettimeofday"))
    assert (gate(content, "broken_here"), gate(content, "io_uring_bypassed")) == (Verdict.UNPROVEN, Verdict.PASSED)


def in_base64(raw):
    return base64.b64encode(raw).decode()


HOLDERS = {
    "a ConfigMap": lambda held: {"kind": "ConfigMap", "data": {"a.json": json.dumps(held)}},
    "a ConfigMap of manifests": lambda held: {"kind": "ConfigMap", "data": {"a": yaml.dump(manifest("a", held))}},
    "a typed list": lambda held: {"kind": "ConfigMapList", "items": [{"data": {"a.json": json.dumps(held)}}]},
    "a Secret": lambda held: {"kind": "Secret", "data": {"a.json": in_base64(json.dumps(held).encode())}},
    "gzip": lambda held: {
        "kind": "ConfigMap",
        "binaryData": {"a": in_base64(gzip.compress(json.dumps(held).encode()))},
    },
    "a data URL": lambda held: {"kind": "MachineConfig", "source": "data:," + urllib.parse.quote(json.dumps(held))},
    "a base64 URL": lambda held: {"source": "data:text/plain;base64," + in_base64(json.dumps(held).encode())},
    "a chart's values": lambda held: {"agent": {"profiles": {"default": held}}},
    "a template's objects": lambda held: {"kind": "Template", "objects": [manifest("a", held)]},
}


@pytest.mark.parametrize("name", HOLDERS)
def test_a_profile_is_judged_wherever_a_document_holds_it(gate, name):
    verdicts = [gate(yaml.dump_all([manifest("clean", CLEAN), HOLDERS[name](held)])) for held in (BROKEN, CLEAN)]
    assert verdicts == [Verdict.FAILED, Verdict.PASSED]


def test_a_config_map_is_enough_and_is_named(tmp_path):
    content = {"kind": "ConfigMap", "metadata": {"name": "agent"}, "data": {"a.json": json.dumps(BROKEN)}}
    assert vdsoscope.audit_seccomp(save(tmp_path, content)).profiles[0].name == "ConfigMap agent, data/a.json"


NOT_JUDGED = {
    "a cut profile": {"kind": "ConfigMap", "data": {"a.json": json.dumps(BROKEN)[:-9]}},
    "a malformed profile": {"kind": "ConfigMap", "data": {"a.json": json.dumps(profile("SCMP_ACT_DENY"))}},
    "a script": {"kind": "DaemonSet", "args": [f"cat > /seccomp/a.json <<END\n{json.dumps(BROKEN)}\nEND\n"]},
    "a compiled program": {"kind": "ConfigMap", "binaryData": {"a.bpf": in_base64(answering("gettimeofday", 0))}},
    "a missing base": manifest("app", {**CLEAN, "baseProfileName": "oci://example.test/runc"}),
    "two bases of one name": [*with_base(CLEAN, CLEAN), manifest("base", profile(ALLOW))],
    "a key that only some read": {"linux": {"seccomp": {"defaultAction": DENY, "Syscalls": CLEAN["syscalls"]}}},
}


@pytest.mark.parametrize("name", NOT_JUDGED)
def test_what_cannot_be_judged_is_a_gap(gate, name):
    assert gate(yaml.dump_all([manifest("clean", CLEAN), NOT_JUDGED[name]])) == Verdict.UNPROVEN


def test_a_repeated_key_is_a_gap(gate):
    """runc takes the last, and crun the first."""
    assert gate(json.dumps(CLEAN).replace('"syscalls"', '"syscalls": [], "syscalls"')) == Verdict.UNPROVEN


ORDINARY_MANIFESTS = """
kind: Deployment
spec:
  template:
    spec:
      securityContext: {seccompProfile: {type: Localhost, localhostProfile: operator/clean.json}}
      containers: [{name: web, args: ["{", "[::1]:80"]}]
---
kind: ConfigMap
data:
  dashboard.json: '{"panels": [{"title": "syscalls"}]}'
  notes.md: Our profiles answer with SCMP_ACT_ERRNO.
  firewall.yaml: "defaultAction: Deny"
---
kind: Secret
data: {key: AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=}
---
kind: ProfileBinding
spec: {profileRef: {kind: SeccompProfile, name: clean}}
---
kind: StorageAccount
spec: {networkAcls: {defaultAction: Deny}}
---
kind: CustomResourceDefinition
spec:
  names: {kind: SeccompProfile}
  properties:
    defaultAction: {enum: [SCMP_ACT_KILL, SCMP_ACT_ALLOW]}
    syscalls: {type: array}
---
"""


def test_ordinary_manifests_beside_a_clean_profile_pass(gate):
    assert gate(ORDINARY_MANIFESTS + yaml.dump(manifest("clean", CLEAN))) == Verdict.PASSED


def test_what_is_unpacked_has_a_limit(gate):
    content = {"kind": "Secret", "data": {"a": in_base64(gzip.compress(bytes(9 << 20)))}}
    assert gate([manifest("clean", CLEAN), content]) == Verdict.UNPROVEN


@pytest.mark.slow
def test_a_gap_is_named_in_text_and_json_and_gives_2_unless_there_is_a_finding(tmp_path):
    path = save(tmp_path, [manifest("clean", CLEAN), {**NOT_JUDGED["a cut profile"], "metadata": {"name": "\x1b[2J"}}])
    gate = ("audit", "--seccomp", path, "--fail-on", "fallback_denied")
    (gap,) = report(*gate, status=2)["gaps"]
    assert "data/a.json" in gap["subject"]
    for text in run(*gate, status=2).stderr, run(*gate[:3]).stdout:
        assert gap["remedy"] in text
        assert "\x1b" not in text
    run(*gate, "--seccomp", save(tmp_path, BROKEN, "broken.json"), status=1)
