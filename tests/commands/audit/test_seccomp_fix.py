"""`--fix` allows the fallbacks, and leaves every other byte alone."""

import json
import os
import random
import stat

import pytest
import yaml

import vdsoscope
from tests.commands.audit.sandboxes import ALLOW, BOTH, DENY, KILL, OLD_CALLS, answering, profile, rule, save
from tests.support import run

HEAD = "# größer\nkind: SeccompProfile\nspec:\n"
REST = "clock_getres, gettimeofday, getrandom"
# A line that starts with < is only in the file, and one with > only in the fix.
CASES = {
    "a name joins the rule that allows": f"""\
  defaultAction: SCMP_ACT_ERRNO
  syscalls:
    - action: SCMP_ACT_LOG
      names: [{REST}]
    - names:
        - 'read'  # input
>        - 'clock_gettime'
      # the usual
      action: SCMP_ACT_ALLOW
""",
    "a name leaves a block": """\
  defaultAction: SCMP_ACT_ALLOW
  syscalls:
  - action: SCMP_ACT_ERRNO
    names:
<    - clock_gettime
    # dangerous
    - reboot
<    - gettimeofday
""",
    "a name leaves brackets": """\
  defaultAction: SCMP_ACT_ALLOW
  syscalls:
  - action: SCMP_ACT_ERRNO
<    names: [clock_gettime, reboot, time, gettimeofday]  # why
>    names: [reboot, time]  # why
""",
    "the last rule goes": """\
<  syscalls:  # few
>  syscalls: []  # few
<  - action: SCMP_ACT_ERRNO
<    names:
<    - clock_gettime
  # all else
  defaultAction: SCMP_ACT_ALLOW
""",
    "a shared list is not widened": f"""\
  defaultAction: SCMP_ACT_ERRNO
  syscalls:
  - action: SCMP_ACT_ALLOW
    names: &usual [{REST}]
  - action: SCMP_ACT_LOG
    names: *usual
>  - action: SCMP_ACT_ALLOW
>    names:
>    - clock_gettime
""",
    "only the base changes": f"""\
  defaultAction: SCMP_ACT_ERRNO
  baseProfileName: base
---
kind: SeccompProfile
metadata: {{name: base}}
spec:
  defaultAction: SCMP_ACT_ERRNO
<  syscalls: [{{action: SCMP_ACT_ALLOW, names: [{REST}]}}]
>  syscalls: [{{action: SCMP_ACT_ALLOW, names: [{REST}, clock_gettime]}}]
""",
}


def side(case, mark, other):
    return HEAD + "".join(line.removeprefix(mark) for line in case.splitlines(True) if not line.startswith(other))


@pytest.mark.mostly_slow
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", CASES)
def test_yaml_keeps_its_comments_and_layout(tmp_path, name, newline):
    before, after = (side(CASES[name], *marks).replace("\n", newline) for marks in ("<>", "><"))
    assert vdsoscope.audit_seccomp(save(tmp_path, before), fix=True).fixed == after


@pytest.mark.parametrize("style", [{}, {"separators": (",", ":")}, {"indent": 2}, {"indent": "\t"}])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (profile(DENY, rule(ALLOW, *OLD_CALLS[1:])), profile(DENY, rule(ALLOW, *OLD_CALLS[1:], "clock_gettime"))),
        (
            profile(ALLOW, rule(DENY, "gettimeofday", "bpf"), rule(KILL, name="clock_gettime")),
            profile(ALLOW, rule(DENY, "bpf")),
        ),
        (
            profile(KILL, rule("SCMP_ACT_LOG", *OLD_CALLS[1:])),
            profile(KILL, rule("SCMP_ACT_LOG", *OLD_CALLS[1:]), rule(ALLOW, "clock_gettime")),
        ),
    ],
)
def test_json_keeps_its_layout(tmp_path, before, after, style):
    path = save(tmp_path, json.dumps(before, **style))
    assert vdsoscope.audit_seccomp(path, fix=True).fixed == json.dumps(after, **style)


@pytest.mark.slow
def test_generated_profiles_are_mended_in_every_layout(tmp_path):
    chance = random.Random(1)
    writers = [json.dumps, yaml.safe_dump, lambda content: yaml.safe_dump(content, default_flow_style=None, width=30)]
    for _ in range(30):
        rules = [
            rule(chance.choice((ALLOW, DENY, KILL)), *chance.sample([*OLD_CALLS, "bpf"], chance.randrange(4)))
            for _ in range(chance.randrange(4))
        ]
        content = {
            "defaultAction": chance.choice((ALLOW, DENY)),
            **chance.choice(({}, *[{"syscalls": rules or None}] * 5)),
        }
        fixed = vdsoscope.audit_seccomp(save(tmp_path, chance.choice(writers)(content)), fix=True).fixed
        again = vdsoscope.audit_seccomp(save(tmp_path, fixed), fix=True)
        assert (again.fallback_denied, again.other_fallbacks_denied, again.fixed) == ((), (), fixed)


def test_mixed_line_ends_lose_nothing_of_the_line_before(tmp_path):
    kept = "defaultAction: SCMP_ACT_ALLOW\r\nsyscalls:\n- action: SCMP_ACT_KILL\n  names:\n  - reboot  # ours\n"
    assert vdsoscope.audit_seccomp(save(tmp_path, kept + "  - gettimeofday\n"), fix=True).fixed == kept


def test_it_warns_if_runcs_enosys_stub_moves(tmp_path):
    path = save(tmp_path, profile(DENY, rule(ALLOW, *OLD_CALLS), architectures=BOTH))
    assert "EPERM instead of ENOSYS" in vdsoscope.audit_seccomp(path, fix=True).warnings[-1]


def test_the_command_prints_the_text_alone_and_never_writes_the_file(tmp_path):
    before, after = (side(CASES["a name leaves a block"], *marks).encode("cp1252") for marks in ("<>", "><"))
    path = save(tmp_path, before)
    done = run("audit", "--seccomp", path, "--fix", text=False)
    assert (done.stdout, path.read_bytes()) == (after, before)
    assert b"allows clock_gettime and gettimeofday" in done.stderr


def test_what_cannot_be_fixed(tmp_path):
    with pytest.raises(vdsoscope.InputError, match="a compiled BPF program"):
        vdsoscope.audit_seccomp(save(tmp_path, answering("gettimeofday", 0)), fix=True)
    with pytest.raises(vdsoscope.InputError, match="exactly one profile file"):
        vdsoscope.audit_seccomp("pid:1", fix=True)


BROKEN, MENDED = (side(CASES["a name leaves a block"], *marks).encode("cp1252") for marks in ("<>", "><"))


def test_the_output_may_be_the_file_itself_which_keeps_its_mode(tmp_path):
    path = save(tmp_path, BROKEN)
    path.chmod(0o640)
    done = run("audit", "--seccomp", path, "--fix", "-o", path)
    assert (done.stdout, path.read_bytes(), os.listdir(tmp_path)) == ("", MENDED, [path.name])
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert f"wrote {path}, which allows clock_gettime and gettimeofday" in done.stderr
    assert "unchanged" not in done.stderr


@pytest.mark.mostly_slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give a file away")
def test_the_output_keeps_its_owner_and_its_group(tmp_path):
    path = save(tmp_path, BROKEN)
    os.chown(path, 1, 2)
    run("audit", "--seccomp", path, "--fix", "-o", path)
    assert (path.read_bytes(), path.stat().st_uid, path.stat().st_gid) == (MENDED, 1, 2)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("output", ["mended.yaml", "-"])
def test_a_profile_from_stdin_is_written_to_the_output(tmp_path, output):
    done = run("audit", "--seccomp", "-", "--fix", "-o", output, input=BROKEN, text=False, cwd=tmp_path)
    written = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert (done.stdout, written) == ((MENDED, {}) if output == "-" else (b"", {output: MENDED}))


@pytest.mark.mostly_slow
@pytest.mark.parametrize("other", [BROKEN, None])
def test_the_output_is_kept_if_there_are_several_sources_or_a_bad_one(tmp_path, other):
    sources = [save(tmp_path, BROKEN), save(tmp_path, other, "other.yaml")] if other else [save(tmp_path, "{")]
    output = save(tmp_path, "earlier", "output")
    run("audit", *(f"--seccomp={source}" for source in sources), "--fix", "-o", output, status=2)
    assert output.read_text() == "earlier"


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("mode", "source", "words"),
    [("wb", "profile.json", "has emptied"), ("wb", "-", "has emptied"), ("ab", "profile.json", "would corrupt")],
)
def test_a_redirection_onto_the_profile_is_explained(tmp_path, mode, source, words):
    path = save(tmp_path, BROKEN)
    with open(path, "rb") as stdin, open(path, mode) as stdout:
        done = run("audit", "--seccomp", source, "--fix", stdin=stdin, stdout=stdout, cwd=tmp_path, status=2)
    assert words in done.stderr
    assert "--fix -o" in done.stderr
    assert path.read_bytes() == BROKEN * (mode == "ab")


CONFIG_MAP = """\
kind: ConfigMap
data:
  agent.json: |  # for the nodes
    {
      "defaultAction": "SCMP_ACT_ALLOW",

      "syscalls": [{"names": ["bpf"NAME], "action": "SCMP_ACT_ERRNO"}]
    }

  other: kept
"""


@pytest.mark.parametrize(
    "spell", [str, lambda text: text.replace("\n", "\r\n"), lambda text: json.dumps(yaml.safe_load(text))]
)
def test_a_profile_is_mended_inside_its_config_map(tmp_path, spell):
    before, after = (spell(CONFIG_MAP.replace("NAME", name)) for name in (', "gettimeofday"', ""))
    assert vdsoscope.audit_seccomp(save(tmp_path, before), fix=True).fixed == after


def test_a_profile_that_is_cut_inside_a_string_is_explained(tmp_path):
    done = run("audit", "--seccomp", save(tmp_path, '{"defaultAction": "SCMP_', "cut.json"), "--fix", status=2)
    assert "is not JSON: Unterminated string starting at line 1, column 19" in done.stderr
