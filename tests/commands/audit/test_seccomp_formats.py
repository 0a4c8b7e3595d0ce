"""What `audit --seccomp` says of systemd units, seccompiler's JSON and minijail policies."""

import json
import os

import pytest

import vdsoscope
from tests.commands.audit.sandboxes import ALLOW, COMPAT, DENY, NATIVE, profile, rule, save
from tests.support import output_of, run, x86_only
from vdsoscope.commands.audit.seccomp import ring
from vdsoscope.commands.audit.seccomp.formats.systemd_groups import GROUPS, syscalls_of
from vdsoscope.commands.audit.seccomp.vdso_calls import reads_of

GATE = ["fallback_denied"]
CLOCKS_ALLOWED = "clock_gettime: 1\nclock_getres: 1\ngettimeofday: 1\ngetrandom: 1\n"


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        return save(tmp_path, content, name)

    return write


@pytest.fixture
def audit(write):
    return lambda name, content, **options: vdsoscope.audit_seccomp(write(name, content), fail_on=GATE, **options)


def answer(result, syscall="gettimeofday", clock=None):
    for call in result.profiles[0].calls:
        if call.syscall == syscall and (not clock or f"CLOCK_{clock}" in call.clocks):
            return " ".join(call.actions) + "?" * call.conditional
    return "allow"


def unit(*lines):
    """A line without a key is a SystemCallFilter=."""
    settings = [line if "=" in line else f"SystemCallFilter={line}" for line in lines]
    return "\n".join(["[Service]", "ExecStart=/bin/true", *settings, ""])


def drop_in(*lines):
    return unit(*lines).replace("ExecStart=/bin/true\n", "")


def seccompiler(*rules, default="trap", action="allow"):
    return {"vmm": {"default_action": default, "filter_action": action, "filter": list(rules)}}


def clock_is(op, value):
    return {"syscall": "clock_gettime", "args": [{"index": 0, "type": "dword", "op": op, "val": value}]}


def test_getrandom_has_one_verdict(audit):
    result = audit("p.json", profile(ALLOW, rule(DENY, "getrandom")))
    text = vdsoscope.to_text(result)
    assert ("Breaks now" in text, "Still works" in text) == ("getrandom" in result.broken_here, False)


def test_the_vdso_and_io_uring_have_labels_of_their_own(audit):
    text = vdsoscope.to_text(audit("p.json", profile(ALLOW, rule(DENY, "socket"))))
    assert ("Can be evaded" in text, "Still works" in text, "Next, to" in text) == (True, False, False)
    assert "since Linux" in text


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["read"], "allow"),
        (["~@clock"], "allow"),
        (["~@system-service"], "kill-process"),
        (["~@known"], "kill-process"),
        (["read", "~gettimeofday"], "kill-process"),
        (["read", "~gettimeofday:EACCES"], "EACCES"),
        (["read", "~gettimeofday:EACCES", "gettimeofday"], "allow"),
        (["~@default:38", "~gettimeofday:0"], "errno 0"),
        (["~@default", "gettimeofday"], "allow"),
        (["~gettimeofday", ""], "allow"),
        (["~gettimeofday", "", "read"], "allow"),
        (["~gettimeofday", "SystemCallErrorNumber=EPERM"], "EPERM"),
        (["~gettimeofday:kill", "SystemCallErrorNumber=EPERM"], "kill-process"),
        (["~gettimeofday", "SystemCallErrorNumber=EPERM", "SystemCallErrorNumber="], "kill-process"),
        (["SystemCallFilter = ~mount\\\r\n# a comment\r\n; another\r\ngettimeofday"], "kill-process"),
        (["# Key=value \\", "~gettimeofday"], "kill-process"),
    ],
)
def test_a_unit_is_read_as_systemd_does(audit, lines, expected):
    result = audit("a.service", unit(*lines))
    assert (answer(result), result.gaps, result.profiles[0].format) == (expected, (), "systemd")


@pytest.mark.parametrize(
    "line",
    [
        '~"gettimeofday"',
        "~mount,gettimeofday",
        "read ~gettimeofday",
        "~gettimeofday:EWHAT",
        "gettimeofday:EPERM",
        "SystemcallFilter=~gettimeofday",
        "[Install]\nSystemCallFilter=~gettimeofday",
    ],
)
def test_what_systemd_ignores_gets_a_warning(audit, line):
    result = audit("a.service", unit(line))
    assert answer(result) == "allow"
    assert result.warnings[0].startswith("systemd ignores")


def test_architectures_of_a_unit(audit):
    assert COMPAT.name in audit("a.service", unit("read")).profiles[0].abis
    only_own = "SystemCallArchitectures=native"
    assert audit("a.service", unit(only_own)).profiles[0].abis == (NATIVE.name,)
    both = unit(only_own, "SystemCallArchitectures='x86' arm")
    assert audit("a.service", both).profiles[0].abis == (NATIVE.name, COMPAT.name)


def test_a_ring_gets_round_a_units_other_settings(audit):
    lines = ["@system-service", "RestrictAddressFamilies=AF_UNIX", "DynamicUser=yes"]
    assert {"socket", "openat2", "mkdirat"} <= set(audit("a.service", unit(*lines)).io_uring_bypassed)
    assert audit("a.service", unit(*lines, "~io_uring_setup:EPERM")).io_uring_bypassed == ()


def test_groups_agree_with_systemd_on_every_syscall_that_is_judged():
    listed = {}
    for block in output_of("systemd-analyze", "syscall-filter").split("\n\n"):
        if words := [line.strip() for line in block.splitlines() if line.strip() and "#" not in line]:
            listed[words[0]] = words[1:]

    def expanded(name):
        return set().union(*map(expanded, listed[name])) if name in listed else {name}

    judged = {name for abi in (NATIVE, COMPAT) for name, _ in reads_of(abi)} | {"io_uring_setup", *ring.BYPASSES}
    assert listed.keys() >= {"@default", "@system-service"}
    for group in listed:
        assert group in GROUPS
        assert syscalls_of(group) & judged & expanded("@known") == expanded(group) & judged, group


def test_a_unit_and_its_drop_ins_are_read_together_from_either_end(write):
    main = write("usr/lib/systemd/system/a-b@.service", unit("@system-service"))
    write("usr/lib/systemd/system/a-b@.service.d/30.conf", drop_in("gettimeofday"))
    hiding = write("etc/systemd/system/a-b@.service.d/30.conf", drop_in("~gettimeofday"))
    write("etc/systemd/system/a-.service.d/20.conf", drop_in("SystemCallErrorNumber=EACCES"))
    write("run/systemd/system/service.d/10.conf", drop_in("SystemCallErrorNumber=EPERM"))
    instance = write("etc/systemd/system/a-b@1.service.d/05.conf", drop_in("mount"))
    for source, others in ((main, 3), (hiding, 3), (instance, 4)):
        result = vdsoscope.audit_seccomp(source)
        assert (answer(result), result.gaps, len(result.profiles[0].also_read)) == ("EACCES", (), others)
    hiding.unlink()
    hiding.symlink_to(os.devnull)
    assert answer(vdsoscope.audit_seccomp(main)) == "allow"


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("override.conf", drop_in("~mount"), "drop-in"),
        ("piped", drop_in("ExecStartPre=/bin/x", "~mount"), "drop-in"),
        ("piped", drop_in("ExecStart=", "ExecStart=/bin/x", "~mount"), "drop-in"),
        ("piped", unit("~mount") + "[Socket]\nSystemCallFilter=\n", "kinds of unit"),
        ("a.json", {"data": {"a.json": json.dumps(profile(ALLOW)), "b.json": '{{ .Files.Get "b" }}'}}, "template"),
        ("a.json", {**seccompiler(default="allow"), "api": {"filter": [{"syscall": "read"}]}}, "lacks"),
        ("a.json", {**seccompiler(default="allow"), "api": {"default_action": "trap"}}, "lacks"),
        ("a.service", unit("~@later"), "@later"),
        ("a.service", unit("~{{ denied }}"), "placeholder"),
        ("a.service", unit() + ".include /lib/b.service\n", "include"),
        ("printed", f"# /a.service\n{unit('~mount')}\n# /b.service\n{unit('')}", "several units"),
        ("a.json", [profile(ALLOW), {"script": f"cat > a.service <<END\n{unit('~@default')}END"}], "seems to hold"),
        ("a.policy", CLOCKS_ALLOWED + "@include ./absent.policy\n", "missing"),
        ("a.policy", CLOCKS_ALLOWED + "@include ./a.policy\n", "cycle"),
        ("a.policy", CLOCKS_ALLOWED + "@include ./fifo\n", "regular"),
        ("a.policy", CLOCKS_ALLOWED + "io@libc: 1\n", "line 5"),
        ("a.policy", CLOCKS_ALLOWED + "{time, io@libc}: {arg0 == 1; log, return 1}\n", "line 5"),
    ],
)
def test_no_gate_passes_over_what_was_not_followed(audit, tmp_path, name, content, reason):
    os.mkfifo(tmp_path / "fifo")
    result = audit(name, content)
    assert result.failures == ("gaps",)
    assert reason in result.gaps[0].reason


@pytest.mark.parametrize(
    "name",
    ["etc/systemd/system/multi-user.target.wants/y.service", "etc/systemd/system/alias.service", "z.service", "z"],
)
def test_a_unit_given_by_a_link_has_its_drop_ins(write, tmp_path, name):
    main = write("usr/lib/systemd/system/y.service", unit("@system-service"))
    write("etc/systemd/system/y.service.d/o.conf", drop_in("~gettimeofday"))
    link = tmp_path / name
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(main)
    result = vdsoscope.audit_seccomp(link)
    assert (answer(result), result.gaps, result.warnings) == ("kill-process", (), ())


@pytest.mark.parametrize("name", ["x.service", "x.service.d/o.conf"])
def test_a_file_that_etc_replaces_gives_way(write, name):
    write("usr/lib/systemd/system/x.service", unit())
    vendors = write(f"usr/lib/systemd/system/{name}", unit("~mount"))
    effective = write(f"etc/systemd/system/{name}", unit("~gettimeofday"))
    result = vdsoscope.audit_seccomp(vendors)
    assert answer(result) == "kill-process"
    assert str(effective) in result.warnings[0]


def test_a_link_from_elsewhere_leads_to_the_replacement(write, tmp_path):
    (tmp_path / "x.service").symlink_to(write("usr/lib/systemd/system/x.service", unit()))
    write("etc/systemd/system/x.service", unit("~gettimeofday"))
    assert answer(vdsoscope.audit_seccomp(tmp_path / "x.service")) == "kill-process"


def test_a_link_into_another_root_is_a_gap(write, tmp_path):
    vendors = write("image/usr/lib/systemd/system/x.service", unit("~gettimeofday"))
    (tmp_path / "image/etc/systemd/system").mkdir(parents=True)
    (tmp_path / "image/etc/systemd/system/x.service").symlink_to(write("host/lib/systemd/system/x.service", unit()))
    assert vdsoscope.audit_seccomp(vendors, fail_on=GATE).failures == ("gaps",)


def test_a_masked_unit_is_judged_as_it_is_written(write, tmp_path):
    vendors = write("usr/lib/systemd/system/x.service", unit("~gettimeofday"))
    (tmp_path / "etc/systemd/system").mkdir(parents=True)
    (tmp_path / "etc/systemd/system/x.service").symlink_to(os.devnull)
    assert answer(vdsoscope.audit_seccomp(vendors)) == "kill-process"


@pytest.mark.parametrize(
    ("name", "heading", "expected"),
    [("a.service", "", "kill-process"), ("a.socket", "", "EPERM"), ("piped", "# /a.socket\n", "EPERM")],
)
def test_only_the_section_of_the_units_own_kind_counts(audit, name, heading, expected):
    others = "[Socket]\nSystemCallFilter=~gettimeofday:EPERM\n[Mount]\nSystemCallFilter=\n"
    result = audit(name, heading + unit("~gettimeofday") + others)
    assert (answer(result), result.gaps) == (expected, ())
    assert "outside" in result.warnings[0]


def test_the_verdicts_on_a_part_of_a_filter_are_not_given_as_facts(audit):
    text = vdsoscope.to_text(audit("a.policy", "read: 1\n@include absent.policy\n"))
    assert ("May still work" in text, "Still works" in text, "Denied syscalls" in text) == (True, False, False)
    assert ("May be evaded" in text, "Can be evaded" in text) == (True, False)
    assert "Clocks work" not in vdsoscope.to_text(audit("override.conf", drop_in("~mount")))


def test_a_drop_in_that_resets_the_filter_needs_no_unit(audit):
    assert audit("override.conf", drop_in("", "@system-service")).failures == ()


@pytest.mark.parametrize(
    ("content", "monotonic", "realtime"),
    [
        (seccompiler({"syscall": "read"}), "trap", "trap"),
        (seccompiler(clock_is("eq", 1), default={"errno": 1}), "allow", "EPERM"),
        (seccompiler(clock_is({"masked_eq": 1}, 3)), "allow", "trap"),
        (seccompiler(clock_is("lt", 1), default="allow", action="kill_thread"), "allow", "kill-thread"),
        (seccompiler(clock_is("eq", 1), {"syscall": "clock_gettime"}), "allow", "trap?"),
        ("clock_gettime: arg0 == CLOCK_MONOTONIC || arg0 == 0x7", "allow", "kill-process"),
        ("# a comment\nclock_gettime: arg0 & 1 && \\\n arg1 != 0", "kill-process?", "kill-process"),
        ("clock_gettime: arg0 in ~1", "kill-process", "allow"),
        ("clock_gettime: arg0 == SOME_CLOCK", "kill-process?", "kill-process?"),
        ("clock_gettime: return ENOSYS", "ENOSYS", "ENOSYS"),
        ("clock_gettime: arg0 == 1; return 1", "EPERM?", "EPERM kill-process"),
        ("@default trap\n{read, clock_gettime}: {arg0 == 1; return EPERM}", "EPERM", "trap"),
        ("clock_gettime[arch=x86_64,arm64]: arg0 == 1\nclock_gettime[arch=arm]: 1", "allow", "kill-process"),
        ("@denylist\nclock_gettime: arg0 == 0; return EPERM", "allow", "EPERM"),
    ],
)
def test_rules_on_arguments(audit, content, monotonic, realtime):
    result = audit("filter", content)
    assert [answer(result, "clock_gettime", clock) for clock in ("MONOTONIC", "REALTIME")] == [monotonic, realtime]
    assert result.gaps == ()


@x86_only
def test_a_denylist_leaves_x32_open(audit):
    content = seccompiler({"syscall": "io_uring_setup"}, {"syscall": "socket"}, default="allow", action="trap")
    assert audit("f.json", content).io_uring_bypassed == ("socket",)


def test_a_policy_is_judged_for_the_abi_whose_syscalls_it_names(audit):
    assert audit("a.policy", "mmap2: 1\nARM_set_tls: 1\n").profiles[0].abis == ("arm",)


def test_includes(audit, write):
    partial = audit("a.policy", "@include ./common.policy\n")
    assert (answer(partial), partial.profiles[0].is_complete) == ("kill-process?", False)
    write("common.policy", CLOCKS_ALLOWED)
    assert audit("a.policy", "@include ./common.policy\n@frequency ./absent\n").failures == ()
    moved = audit("a.policy", "@include /absent/common.policy\n")
    assert (moved.failures, len(moved.warnings)) == ((), 1)


def test_each_format_is_found_in_a_config_map(audit):
    data = {"a.service": unit("~@default"), "f.json": json.dumps(seccompiler()), "a.policy": "read: 1", "b": "read: 1"}
    result = audit("map.json", {"kind": "ConfigMap", "data": data})
    assert [each.format for each in result.profiles] == ["systemd", "seccompiler", "minijail"]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (unit("read", "~gettimeofday"), "SystemCallFilter=gettimeofday"),
        (unit("~gettimeofday:EPERM"), "SystemCallFilter=gettimeofday"),
        (CLOCKS_ALLOWED.replace("gettimeofday", "read"), "gettimeofday: 1"),
    ],
)
def test_fix_names_a_line_that_mends_the_file(audit, content, line):
    with pytest.raises(vdsoscope.InputError) as raised:
        audit("filter", content, fix=True)
    assert line in raised.value.remedy
    assert line in vdsoscope.to_text(audit("filter", content))
    result = audit("filter", content + line, fix=True)
    assert (result.failures, result.fixed) == ((), content + line)


def test_an_empty_unit_is_refused(audit):
    with pytest.raises(vdsoscope.InputError, match="empty"):
        audit("a.service", "")


def test_a_key_that_only_firecracker_takes_gets_a_warning(audit):
    assert "'note'" in audit("f.json", seccompiler({"syscall": "read", "note": "why"})).warnings[0]


def test_a_unit_on_stdin():
    done = run("audit", "--seccomp", "-", "--fail-on", *GATE, input=unit("~gettimeofday"), status=1)
    assert "systemd unit" in done.stdout


@pytest.mark.parametrize("header", ["#", "### Editing"])
def test_a_piped_drop_in_that_adds_a_command_is_known_by_its_header(header):
    text = f"{header} /etc/systemd/system/a.service.d/override.conf\n{unit('~mount')}"
    assert "drop-in" in run("audit", "--seccomp", "-", "--fail-on", *GATE, input=text, status=2).stderr
    run("audit", "--seccomp", "-", "--fail-on", *GATE, input=f"# /usr/lib/systemd/system/a.service\n{unit()}\n{text}")


@pytest.mark.parametrize(("name", "status"), [("override.conf", 2), ("a.service", 0)])
def test_a_drop_in_that_adds_a_command_is_known_by_its_name(write, name, status):
    with open(write(name, unit("~mount"))) as stdin:
        run("audit", "--seccomp", "-", "--fail-on", *GATE, stdin=stdin, status=status)
    config_map = write("map.json", {"kind": "ConfigMap", "data": {name: unit("~mount")}})
    run("audit", "--seccomp", config_map, "--fail-on", *GATE, status=status)


REFUSED = {
    "has no section": "SystemCallFilter=read",
    "nspawn": "[Exec]\nSystemCallFilter=read",
    "Quadlet": "[Unit]\n[Container]\nImage=a",
    "Kafel": "POLICY a {\n ALLOW { read }\n}\nUSE a DEFAULT KILL",
    "nsjail": 'name: "a"\nseccomp_string: "ALLOW { read }"',
    "LXC": "2\ndenylist\nmount",
    "Firejail": "noroot\nseccomp.drop @clock",
    "AppArmor": "#include <tunables/global>\nprofile a {\n}",
    "filter_action of vmm": seccompiler(action="permit"),
    "rule 1 of vmm": seccompiler({"name": "read"}),
    "an argument of rule 1": seccompiler(clock_is("eq", "1")),
    "1 MiB": unit() + "#" * 2**20,
    "10,000 names": unit("@known " * 10_001),
    "names and comparisons": "read: 1\n{" + "read," * 200 + "read}: " + "arg0 == 1 || " * 200 + "arg0 == 1",
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(audit, message):
    with pytest.raises(vdsoscope.InputError, match=message):
        audit("filter", REFUSED[message])
