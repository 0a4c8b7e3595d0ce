"""What `-o` and `log=` do to the user's files: what is kept, who may read it, and when it is written."""

import json
import os
import shutil
import stat
import subprocess
import sys

import pytest

import vdsoscope
from tests.support import COMMAND, run, running, subject, tool, wait_for, without_privilege

EARLIER = "an earlier report\n" * 5000
FORMATS = {
    "text": [],
    "json": ["--json"],
    "count": ["-c"],
    "intervals": ["--json", "--interval", "0.01"],
    **{name: ["--format", name] for name in ("perfetto", "folded", "html", "prometheus")},
}
each_format = pytest.mark.parametrize("options", FORMATS.values(), ids=FORMATS)


@pytest.fixture
def earlier(tmp_path):
    (tmp_path / "report").write_text(EARLIER)
    return tmp_path / "report"


@pytest.fixture
def broken(tmp_path):
    """Only the exec shows that this command cannot run."""
    (tmp_path / "broken").write_text("#!/no/such/interpreter\n")
    (tmp_path / "broken").chmod(0o755)
    return tmp_path / "broken"


@pytest.mark.mostly_slow
@pytest.mark.parametrize("options", [["--all"], ["--all", "--json"], *FORMATS.values()], ids=" ".join)
def test_a_refused_attach_keeps_the_earlier_report(earlier, options):
    user = without_privilege()  # root could suspend seccomp
    with running(*user, subject("strict_writer.c")) as child:
        done = run("trace", *options, "-o", earlier, "--duration", 0.1, "-p", child.pid, status=125, under=user)
    assert "strict" in done.stderr
    assert earlier.read_text() == EARLIER


@pytest.mark.mostly_slow
@each_format
def test_a_command_that_cannot_run_changes_no_file_and_leaves_none(earlier, broken, options):
    for path in (earlier, earlier.with_name("new")):
        run("trace", *options, "-o", path, broken, status=127)
    assert earlier.read_text() == EARLIER
    assert sorted(os.listdir(earlier.parent)) == ["broken", "report"]


@pytest.mark.parametrize("format", ["json", "text", "perfetto", "folded"])
def test_the_api_keeps_an_earlier_log_too(earlier, broken, format):
    with pytest.raises(vdsoscope.InputError, match="cannot run"):
        vdsoscope.trace([broken], log=earlier, format=format)
    assert earlier.read_text() == EARLIER


def test_a_log_that_cannot_begin_keeps_the_earlier_one_and_sees_its_command_to_the_end(earlier):
    done = run("trace", "--json", "-o", earlier, "echo", "end", under=[tool("prlimit"), "--fsize=20"], status=125)
    assert (done.stdout, "File too large" in done.stderr) == ("end\n", True)
    assert earlier.read_text() == EARLIER


def test_a_count_whose_tracer_is_killed_keeps_the_earlier_report(earlier):
    run("trace", "-c", "-o", earlier, "sh", "-c", "kill -KILL $PPID", status=125)
    assert earlier.read_text() == EARLIER


@pytest.mark.mostly_slow
@each_format
def test_a_run_replaces_all_of_the_earlier_report_and_keeps_its_mode(earlier, options):
    earlier.chmod(0o664)
    run("trace", *options, "-o", earlier, "date")
    assert b"earlier report" not in earlier.read_bytes()
    assert earlier.stat().st_size > 0
    assert stat.S_IMODE(earlier.stat().st_mode) == 0o664


def test_a_log_can_be_followed_by_a_reader_that_opened_the_file_before(earlier):
    command = ["trace", "--json", "-o", earlier, "sh", "-c", "date >/dev/null; echo ready; read line"]
    with open(earlier) as reader, running(*COMMAND, *command) as process:
        wait_for(lambda: "clock_gettime" in earlier.read_text())
        header, call = map(json.loads, reader.readlines()[:2])
        process.stdin.close()
        process.wait(60)
    assert (header["schema"], call["function"]) == (1, "clock_gettime")


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("victim", "command"),
    [
        ("program", ["./program"]),
        ("link", ["./program"]),
        ("program", ["sh", "-c", "./pro*"]),
        ("wrapper", ["sh", "-c", "./wrap*"]),
        ("app.py", [sys.executable, "app.py"]),
        ("app.py", ["sh", "-c", "python3 'app.py'; true"]),
        ("my data", ["sort", "my data"]),
        ("my data", ["dd", "if=my data"]),
        ("input", ["cat"]),
    ],
)
def test_the_output_is_never_the_command_or_its_input(tmp_path, victim, command):
    shutil.copy(shutil.which("true"), tmp_path / "program")
    os.link(tmp_path / "program", tmp_path / "link")
    for name, text in {"wrapper": "#!/bin/sh\n", "app.py": "pass\n", "my data": "b\na\n", "input": "typed\n"}.items():
        (tmp_path / name).write_text(text)
    before = (tmp_path / victim).read_bytes()
    with open(tmp_path / "input") as stdin:
        said = run("trace", "-c", "-o", victim, "--", *command, status=125, cwd=tmp_path, stdin=stdin).stderr
    assert "another file" in said
    assert (tmp_path / victim).read_bytes() == before


def test_the_api_looks_for_the_input_in_the_commands_folder(earlier):
    with pytest.raises(vdsoscope.InputError, match="command line"):
        vdsoscope.trace(["cat", earlier.name], cwd=earlier.parent, log=earlier)
    assert earlier.read_text() == EARLIER


def test_the_output_is_never_the_script_of_an_attached_process(tmp_path):
    (script := tmp_path / "service.sh").write_text("echo ready; read line\n")
    with running("sh", script.name, cwd=tmp_path) as child, pytest.raises(vdsoscope.InputError, match="command line"):
        vdsoscope.trace(pid=child.pid, duration=0.01, log=script)
    assert script.read_text() == "echo ready; read line\n"


@pytest.mark.mostly_slow
@each_format
def test_a_report_may_have_the_name_of_a_word_of_the_command(tmp_path, options):
    """As in `trace -o log -- git log`, run twice."""
    for _ in range(2):
        run("trace", *options, "-o", "log", "sh", "-c", "date; echo log", cwd=tmp_path)


def test_a_count_that_left_nothing_unwatched_is_a_report_too(tmp_path):
    for _ in range(2):
        run("trace", "-c", "--all", "-o", "log", "echo", "log", cwd=tmp_path)


@pytest.mark.mostly_slow
@each_format
def test_a_new_file_is_its_owners_alone_unless_it_is_for_a_collector(tmp_path, options):
    run("trace", *options, "-o", tmp_path / "new", "sh", "-c", "date", "--password=secret", umask=0o022)
    if "prometheus" in options:
        assert stat.S_IMODE((tmp_path / "new").stat().st_mode) == 0o644
        assert "secret" not in (tmp_path / "new").read_text()
    else:
        assert stat.S_IMODE((tmp_path / "new").stat().st_mode) == 0o600


@pytest.mark.slow
def test_a_page_that_vdsoscope_names_is_its_owners_alone(tmp_path):
    run("trace", "--format", "html", "date", cwd=tmp_path, umask=0o022)
    assert [stat.S_IMODE(page.stat().st_mode) for page in tmp_path.iterdir()] == [0o600]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("options", [[], ["-c"], ["--format", "prometheus"]], ids=" ".join)
def test_a_name_for_a_descriptor_appends_where_the_descriptor_does(earlier, options):
    with open(earlier, "a") as stdout:
        run("trace", *options, "-o", "/dev/stdout", "date", stdout=stdout)
    assert earlier.read_text().startswith(EARLIER)
    assert "clock_gettime" in earlier.read_text()


@pytest.mark.mostly_slow
@pytest.mark.parametrize("options", [["--json"], ["--format", "prometheus"]], ids=" ".join)
def test_a_fifo_gets_the_output(tmp_path, options):
    os.mkfifo(tmp_path / "fifo")
    with subprocess.Popen(["cat", tmp_path / "fifo"], stdout=subprocess.PIPE, text=True) as reader:
        run("trace", *options, "-o", tmp_path / "fifo", "date")
        assert "clock_gettime" in reader.stdout.read()
