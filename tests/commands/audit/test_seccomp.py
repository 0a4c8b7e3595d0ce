"""What `audit --seccomp` says of profiles."""

import errno
import json
import os
import subprocess

import pytest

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
    compiled,
    kernel_says,
    manifest,
    profile,
    rule,
    save,
)
from tests.support import on_terminal, report, run, subject, x86_only
from vdsoscope.commands.audit.seccomp import bpf, pitfalls, ring, vdso_calls

PROFILE = profile(ALLOW, rule(DENY, "clock_gettime", "reboot"))
PODMANS = "/usr/share/containers/seccomp.json"


@pytest.fixture
def audit(tmp_path):
    return lambda content, **options: vdsoscope.audit_seccomp(save(tmp_path, content), **options)


def fate(result, syscall, clock=None):
    """The first ABI's: what it meets, here, and when slow."""
    calls = result.profiles[0].calls
    call = next(c for c in calls if c.syscall == syscall and (not clock or f"CLOCK_{clock}" in c.clocks))
    return " ".join(call.actions), call.here, call.when_slow


YAML = """# für alle
kind: Deployment
---
kind: SeccompProfile
metadata:
  name: web
spec:
  defaultAction: SCMP_ACT_ALLOW
  syscalls:
  - action: SCMP_ACT_ERRNO
    names: [clock_gettime]
---
"""
FORMS = {
    "docker": json.dumps(PROFILE, indent="\t"),
    "any-case": json.dumps(PROFILE).replace("names", "Names").replace("defaultAction", "defaultaction"),
    "oci": json.dumps({"ociVersion": "1.0", "linux": {"seccomp": PROFILE}}),
    "list": json.dumps({"kind": "List", "items": [{"kind": "Pod"}, manifest("web", PROFILE)]}),
    "stream": json.dumps(manifest("open", profile(ALLOW))) + "\n" + json.dumps(manifest("web", PROFILE)),
    "yaml": YAML,
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_as_people_save_it(audit, form, encoding):
    result = audit(FORMS[form].replace("\n", "\r\n").encode(encoding))
    assert (result.bypassed, result.fallback_denied, result.warnings) == (("clock_gettime",), ("clock_gettime",), ())


def test_a_profile_that_is_cut_within_a_character_is_refused(audit):
    with pytest.raises(vdsoscope.InputError, match="is not text"):
        audit(FORMS["docker"].encode("utf-16")[:-1])


def test_a_real_filter_is_bypassed_as_reported():
    command = [subject("sandboxed.c"), str(NATIVE.numbers["clock_gettime"]), subject("read_clock.c")]
    assert [subprocess.run([*command, clock]).returncode for clock in "62"] == [0, -31]


def test_cpu_time_clocks_fail_today(audit, tmp_path, slow):
    result = audit(profile(ALLOW, rule(KILL, "clock_gettime", "gettimeofday")))
    assert fate(result, "clock_gettime", "THREAD_CPUTIME_ID") == ("kill-process", "fails", "fails")
    assert fate(result, "clock_gettime", "MONOTONIC") == ("kill-process", "fails" if slow else "served", "fails")
    assert fate(result, "clock_gettime", "MONOTONIC_COARSE") == ("kill-process", "served", "served")
    assert "clock_gettime" in result.broken_here
    seen = kernel_says("clock", compiled(tmp_path / "profile.json"), [(3, 0, 0), (1, 0, 0), (6, 0, 0)])
    assert seen == ["signal 31", "signal 31" if slow else 0, 0]


def test_with_a_slow_clocksource_every_fine_read_fails(audit, monkeypatch):
    monkeypatch.setattr(vdso_calls, "served_reads", lambda abi: {("clock_gettime", 5), ("clock_gettime", 6)})
    result = audit(profile(ALLOW, rule(DENY, "clock_gettime", "gettimeofday")))
    assert (result.bypassed, result.broken_here) == (("clock_gettime",), ("clock_gettime", "gettimeofday"))
    assert fate(result, "clock_gettime", "MONOTONIC") == ("EPERM", "fails", "fails")


def test_a_vdso_that_cannot_be_tried_is_said_to_be_assumed(audit, monkeypatch):
    monkeypatch.setattr(vdso_calls, "served_reads", lambda abi: None)
    assert "could not be tested" in audit(PROFILE).warnings[0]


def test_a_rule_for_one_clock_is_judged_for_that_clock(audit):
    result = audit(profile(ALLOW, rule(DENY, "clock_gettime", args=[{"index": 0, "value": 2, "op": "SCMP_CMP_EQ"}])))
    assert (result.bypassed, result.fallback_denied, result.other_fallbacks_denied) == ((), (), ("clock_gettime",))


@pytest.mark.parametrize(
    ("where", "judged"),
    [
        ({}, False),
        ({"architectures": BOTH[:1]}, False),
        ({"architectures": BOTH}, True),
        ({"archMap": [{"architecture": BOTH[0], "subArchitectures": BOTH[1:]}]}, True),
        ({"archMap": [{"architecture": "SCMP_ARCH_S390X", "subArchitectures": BOTH[1:]}]}, False),
    ],
)
def test_32_bit_calls_matter_only_if_such_programs_may_run(audit, where, judged):
    result = audit(profile(DENY, rule(ALLOW, *OLD_CALLS), **where))
    assert result.fallback_denied == ("clock_gettime64",) * judged
    assert result.profiles[0].abis == (NATIVE.name, COMPAT.name)[: 1 + judged]


@x86_only
@pytest.mark.parametrize(("number", "resolution"), [(errno.EPERM, "fails"), (errno.ENOSYS, "retried")])
def test_libc_falls_back_from_time64_only_on_enosys(audit, tmp_path, number, resolution):
    result = audit(profile(DENY, rule(ALLOW, *OLD_CALLS), architectures=BOTH, defaultErrnoRet=number))
    (call,) = (c for c in result.profiles[0].calls if c.syscall == "clock_gettime64" and "CLOCK_TAI" in c.clocks)
    assert call.actions == (errno.errorcode[number],)
    assert ("only on ENOSYS" in call.note) == (number == errno.EPERM)
    assert any("runc" in warning for warning in result.warnings) == (number == errno.EPERM)
    seen = kernel_says("resolution", compiled(tmp_path / "profile.json"), [(2, 0, 0)], COMPAT)
    assert seen == [number if resolution == "fails" else 0]
    calls = [c for c in result.profiles[0].calls if c.syscall == "clock_getres_time64"]  # in the newest vDSOs only
    assert {c.here for c in calls} - {"served"} <= {resolution}


@x86_only
def test_after_enosys_the_verdict_names_the_libc_that_does_not_retry(audit, tmp_path):
    verdicts = {}
    for number in (errno.EPERM, errno.ENOSYS):
        result = audit(profile(DENY, rule(ALLOW, *OLD_CALLS), architectures=BOTH, defaultErrnoRet=number))
        verdicts[number] = run("audit", "--seccomp", tmp_path / "profile.json").stdout.split("\n\n")[0]
    assert [("Breaks now" in text, "Depends on libc" in text) for text in verdicts.values()] == [(1, 0), (0, 1)]
    assert {call.only_with for call in result.profiles[0].calls} == {None, "glibc 2.34 or later"}
    assert result.fallback_denied == ("clock_gettime64",)
    retries = tuple(map(int, os.confstr("CS_GNU_LIBC_VERSION").split()[1].split("."))) < (2, 34)
    seen = kernel_says("clock", compiled(tmp_path / "profile.json"), [(2, 0, 0)], COMPAT)
    assert seen == [0 if retries else errno.ENOSYS]


def test_a_ring_does_the_work_of_a_32_bit_programs_own_calls():
    filter = bpf.Stack([bpf.parse(answering("stat64", 0, COMPAT))])
    assert [each.syscall for each in ring.bypasses(filter, COMPAT)] == ["stat64"]


def test_many_profiles_do_not_multiply_the_search_for_near_names(audit, monkeypatch):
    asked = []
    monkeypatch.setattr(pitfalls, "suggest", lambda name, known: asked.append(name) or "")
    result = audit([profile(ALLOW, rule(DENY, *(f"zz{n}_{m}" for m in range(20)))) for n in range(20)])
    assert (len(result.warnings), len(asked)) == (400, 100)


def test_arches_are_compared_with_the_host_alone(audit):
    others = rule(ALLOW, *OLD_CALLS[1:])
    result = audit(profile(DENY, others, rule(ALLOW, "clock_gettime", includes={"arches": [COMPAT.in_go, "x32"]})))
    assert result.fallback_denied == ("clock_gettime",)
    assert f"'{NATIVE.in_go}' alone" in result.warnings[0]
    assert not audit(profile(DENY, others, rule(ALLOW, "clock_gettime", includes={"arches": [NATIVE.in_go]}))).bypassed


def test_name_is_read_when_names_is_empty_but_not_in_an_oci_config(audit):
    content = profile(ALLOW, rule(DENY, name="clock_gettime"))
    assert audit(content).fallback_denied == ("clock_gettime",)
    result = audit({"linux": {"seccomp": content}})
    assert result.fallback_denied == ()
    assert "ignore 'name'" in result.warnings[0]


@pytest.mark.parametrize(("number", "denied"), [(1, True), (None, True), (38, False)])
def test_a_rule_repeats_the_default_only_with_the_same_errno(audit, number, denied):
    rules = rule(DENY, "clock_gettime", errnoRet=number), rule(ALLOW, *OLD_CALLS)
    result = audit(profile(DENY, *rules, defaultErrnoRet=38))
    assert result.fallback_denied == ("clock_gettime",) * denied
    assert f"Rule {2 if denied else 1} has no effect on clock_gettime" in result.warnings[0]


@pytest.mark.parametrize(
    ("fields", "denied", "conditional", "warning"),
    [
        ({"action": "SCMP_ACT_LOG"}, False, False, ""),
        ({"action": "SCMP_ACT_NOTIFY"}, True, True, ""),
        ({"args": [{"index": 0, "value": 1, "op": "SCMP_CMP_EQ"}]}, True, True, ""),
        ({"excludes": {"caps": ["CAP_SYS_TIME"]}}, True, True, ""),
        ({"includes": {"minKernel": "3.10"}}, True, False, ""),
        ({"includes": {"minKernel": "999.0"}}, True, True, "Podman ignores minKernel"),
        ({"excludes": {"minKernel": "3.10"}}, True, True, "Podman ignores minKernel"),
        ({"errno": "EACCES"}, True, False, "gettimeofday is EPERM, not EACCES"),
        ({"action": KILL, "errnoRet": 1}, True, False, "crun refuses"),
        ({"include": {"caps": ["CAP_SYS_TIME"]}}, True, False, "Did you mean includes"),
    ],
)
def test_what_a_rule_decides(audit, fields, denied, conditional, warning):
    result = audit(profile(ALLOW, {"name": "gettimeofday", "action": DENY, **fields}))
    assert (bool(result.fallback_denied), bool(result.conditional)) == (denied, conditional)
    assert [warning in each for each in result.warnings] == [True] * bool(warning)


def test_rules_with_and_without_a_capability_cover_every_case(audit):
    halves = [rule(ALLOW, *OLD_CALLS, **{key: {"caps": ["CAP_SYS_TIME"]}}) for key in ("includes", "excludes")]
    assert audit(profile(DENY, *halves)).fallback_denied == ()


def test_a_comparison_under_an_empty_mask_is_none(audit, tmp_path):
    void = [{"index": 1, "op": "SCMP_CMP_MASKED_EQ", "value": 0, "valueTwo": 1}]
    result = audit(profile(ALLOW, rule(DENY, "gettimeofday", args=void), rule(KILL, "gettimeofday")))
    assert fate(result, "gettimeofday")[0] == "EPERM"
    programs = compiled(tmp_path / "profile.json")
    assert kernel_says("syscall", programs, [(NATIVE.numbers["gettimeofday"], 0, 0)]) == [errno.EPERM]


def test_ranges_that_libseccomp_can_merge_wrongly_get_a_warning(audit):
    args = [{"index": 0, "op": "SCMP_CMP_GE", "value": 2**32 + 1}, {"index": 0, "op": "SCMP_CMP_LE", "value": 1}]
    assert "wrongly merge" in audit(profile(ALLOW, rule(DENY, "clock_gettime", args=args))).warnings[0]


def test_a_misspelt_name_gets_the_nearest(audit):
    result = audit(profile(ALLOW, rule(DENY, "clock_getime", "s390_runtime_instr", "uselib")))
    (warning,) = result.warnings
    assert "'clock_getime'" in warning
    assert "Did you mean clock_gettime" in warning


@pytest.mark.parametrize(
    ("also_denied", "job"), [([], "ring"), (["io_uring_enter"], "polled"), (["io_uring_setup"], None)]
)
def test_a_ring_does_what_is_denied(audit, tmp_path, also_denied, job):
    result = audit(profile(ALLOW, rule(DENY, "openat", "socket", "reboot", *also_denied)))
    assert result.io_uring_bypassed == (("openat", "socket") if job else ())
    if kernel_says(job or "ring", []) != [0]:
        pytest.skip("needs an io_uring that makes sockets")
    programs = compiled(tmp_path / "profile.json")
    assert kernel_says("syscall", programs, [(NATIVE.numbers["socket"], 1, 1)]) == [errno.EPERM]
    assert kernel_says(job or "ring", programs) == [0 if job else errno.EPERM]


def test_a_base_profile_adds_its_rules(tmp_path):
    base = save(tmp_path, manifest("base", profile(DENY, rule(ALLOW, *OLD_CALLS))), "base.json")
    web = save(tmp_path, manifest("web", profile(DENY, rule(KILL, "clock_gettime"), baseProfileName="base")))
    assert vdsoscope.audit_seccomp([web, base]).fallback_denied == ()
    alone = vdsoscope.audit_seccomp(web)
    assert "clock_gettime" in alone.fallback_denied
    assert "base, was not given" in alone.gaps[0].reason


@pytest.mark.skipif(not os.path.exists(PODMANS), reason="needs containers-common")
def test_podmans_own_profile_passes_and_needs_no_fix():
    result = vdsoscope.audit_seccomp(PODMANS, fail_on=["fallback_denied,bypassed,warnings"], fix=True)
    with open(PODMANS) as file:
        assert (result.failures, result.fixed) == ((), file.read())


def test_the_gate(audit, tmp_path):
    assert audit(PROFILE, fail_on=["io_uring_bypassed,fallback_denied"]).failures == ("fallback_denied",)
    with pytest.raises(vdsoscope.InputError, match="Did you mean fallback_denied"):
        audit(PROFILE, fail_on=["fallback-denied"])
    good = save(tmp_path, answering("reboot", 0), "good.bpf")
    gate = ("--fail-on", "fallback_denied", "--fail-on", "io_uring_bypassed")
    assert report("audit", "--seccomp", good, *gate)["failures"] == []
    done = run("audit", "--seccomp", tmp_path / "profile.json", "--seccomp", good, *gate, status=1)
    assert "failed on fallback_denied: clock_gettime" in done.stderr


def test_the_text_fits_starts_with_the_verdict_and_shows_names_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    content = profile(KILL, rule(ALLOW, "io_uring_setup", "\x1b[2J"), architectures=BOTH)
    save(tmp_path, manifest("\x1b]0;x\a", content))
    lines = on_terminal("audit", "--seccomp", "profile.json", NO_COLOR="1").splitlines()
    assert max(map(len, lines)) <= 80
    assert "\x1b" not in "".join(lines)
    assert lines[1].split()[:2] == ["Breaks", "now"]
    assert lines[-1].strip() == "vdsoscope audit --seccomp profile.json --fix -o profile.json"


def test_an_option_that_does_not_apply_gets_a_warning():
    warnings = run("audit", "--fix", "-v", "--pid", 1, "--pid", 2**22 + 1, "--json", status=2).stderr
    assert [f"{option} is ignored" in warnings for option in ("--fix", "--verbose", "--pid 1")] == [True] * 3


LAUGHS = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [{f'*a{n - 1},' * 9}]}}\n" for n in range(1, 30))
BAD = [
    ("", "it is empty"),
    ([], "no seccomp profile"),
    ({"linux": {}}, "no seccomp profile"),
    ({"ociVersion": "1.0.2", "linux": {}}, "runs without a filter"),
    ("kind: Pod\n", "no seccomp profile"),
    (manifest("web", {}), "web in .* no defaultAction"),
    ({"defaultAction": "allow"}, "no known action"),
    (profile(ALLOW, {"names": "time", "action": DENY}), "rule 1 .* names is not a list"),
    (profile(ALLOW, rule(DENY, "time", name="time")), "both name and names"),
    (profile(ALLOW, rule(DENY, "time", errno="EPREM")), "Did you mean EPERM"),
    (profile(ALLOW, rule(DENY, "time", args=[{"index": 6, "op": "SCMP_CMP_EQ"}])), "0 to 5"),
    (profile(ALLOW, architectures=BOTH, archMap=[{}]), "both architectures and archMap"),
    (profile(ALLOW, architectures=["SCMP_ARCH_X86_46"]), "no known architecture"),
    (manifest("a", profile(DENY, baseProfileName="a")), "cycle"),
    ('{"defaultAction": "SCMP_ACT_ALLOW",}', "not JSON.*line 1"),
    ("// ours\n{}", "not accept comments"),
    ("a: [\n", "not JSON or YAML.*line 2"),
    ("a: 2020-13-45\n", "not JSON or YAML"),
    ("a: !!python/object/apply:os.getpid []\n", "not JSON or YAML"),
    ("[" * 100_000, "100 deep"),
    ("[" * 101 + "]" * 101, "100 deep"),
    ("a: " + "[" * 100_000, "100 deep"),
    (LAUGHS, "250,000 values"),
    ("a: &a [*a]\n", "250,000 values"),
    (" " * (8 << 20) + "{}", "8 MiB"),
    (b"\x7fELF\x02\x01", "leave out --seccomp"),
    (answering("read", 0)[:-3], "8-byte instructions"),
    (answering("read", 0) * 700, "4,096 instructions"),
]


@pytest.mark.parametrize(("content", "words"), BAD, ids=[words for _, words in BAD])
def test_bad_input(audit, content, words):
    with pytest.raises(vdsoscope.InputError, match=words):
        audit(content)
