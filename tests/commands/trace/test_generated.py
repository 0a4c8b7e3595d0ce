"""Callers in any runtime that writes a perf map, and what is said of those whose frames cannot be named."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

import vdsoscope
from fixtures.subjects import PROGRAMS
from tests.support import ROOT, output_of, subject, tool, x86_only
from vdsoscope.values import plain

DOTNET = ROOT / ".cache/conda/dotnet/lib/dotnet"
ROUNDS = 1000
WALL_CLOCK = "time", "clock_gettime:REALTIME"


@pytest.fixture
def trace(tmp_path):
    """Count by caller, and remove the maps afterwards."""
    pids = tmp_path / "pids"

    def trace(*command, **options):
        noting_pid = "sh", "-c", f'echo $$ >>{pids}; exec "$@"', "sh"
        return plain(vdsoscope.trace([*noting_pid, *command], by="caller", **options))

    yield trace
    for pid in pids.read_text().split() if pids.exists() else ():
        for name in (f"perf-{pid}.map", f"perfinfo-{pid}.map", f"jit-{pid}.dump"):
            Path("/tmp", name).unlink(missing_ok=True)


def totals(report, key="symbol"):
    found = Counter()
    for row in report["calls"]:
        found[row["caller"][key]] += row["count"]
    return found


def row_of(report, symbol):
    return max((row for row in report["calls"] if row["caller"]["symbol"] == symbol), key=lambda row: row["count"])


def notes_with(text, report):
    return [note for note in report["notes"] if text in note]


def test_a_call_through_a_native_helper_goes_to_the_generated_function(trace):
    row = row_of(trace(subject("small_jit.c")), "inner function")
    assert (row["count"], row["caller"]["language"], row["caller"]["address"]) == (100, "generated", None)


def test_a_stack_goes_on_through_generated_code(trace):
    stack = row_of(trace(subject("small_jit.c"), stacks=True), "inner function")["stack"]
    assert stack[0] == "_start"
    assert stack[stack.index("main") :][:4] == ["main", "outer function", "inner function", "helper"]


@pytest.mark.parametrize(
    ("options", "caller"), [({"skip": ["inner*"]}, "outer function"), ({"native": True}, "helper")]
)
def test_choosing_another_frame(trace, options, caller):
    assert totals(trace(subject("small_jit.c"), **options))[caller] == 100


def test_libraries_in_one_place_are_told_apart_beside_a_map(trace, tmp_path):
    libraries = [shutil.copy(subject("library.c", "-shared", "-fPIC"), tmp_path / name) for name in ("a.so", "b.so")]
    found = totals(trace(subject("small_jit.c"), *libraries), "object")
    assert [found[str(library)] for library in libraries] == [10, 20]


@pytest.fixture(scope="module")
def dotnet(tmp_path_factory):
    if not DOTNET.exists():
        pytest.skip("needs conda-forge's .NET: see .ci/run")
    program = tmp_path_factory.mktemp("dotnet") / "Shop.dll"
    host = tool("env"), "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1", DOTNET / "dotnet"
    references = next(DOTNET.glob("packs/Microsoft.NETCore.App.Ref/*/ref/*"))
    output_of(
        *host,
        next(DOTNET.glob("sdk/*/Roslyn/bincore/csc.dll")),
        *(f"-r:{references}/System.{name}.dll" for name in ("Runtime", "Collections", "Console")),
        "-optimize",
        f"-out:{program}",
        PROGRAMS / "ClockUsers.cs",
    )
    framework = {"name": "Microsoft.NETCore.App", "version": next(DOTNET.glob("shared/Microsoft.NETCore.App/*")).name}
    program.with_suffix(".runtimeconfig.json").write_text(json.dumps({"runtimeOptions": {"framework": framework}}))
    return *host, program


@pytest.mark.slow
@pytest.mark.parametrize("tiered", [0, 1])
def test_dotnet(trace, dotnet, tiered):
    report = trace("env", "DOTNET_PerfMapEnabled=3", f"DOTNET_TieredCompilation={tiered}", *dotnet, stacks=True)
    assert totals(report)["Shop.Program.Stamp"] == totals(report)["Shop.Cache`1.Expire"] == ROUNDS
    stack = row_of(report, "Shop.Program.Stamp")["stack"]
    methods = [name.removeprefix("Shop.Program.") for name in stack if name.startswith("Shop.")]
    assert methods == ["Main", "Serve", "Log", "Stamp"]
    assert not notes_with(".NET", report)


@pytest.mark.slow
def test_dotnet_without_a_map(trace, dotnet):
    report = trace(*dotnet)
    assert totals(report)["SystemNative_GetSystemTimeAsTicks"] >= 2 * ROUNDS
    assert notes_with("DOTNET_PerfMapEnabled=3", report)


@pytest.fixture(scope="module")
def erlang(tmp_path_factory):
    folder = tmp_path_factory.mktemp("erlang")
    output_of("erlc", "-o", folder, PROGRAMS / "clock_users.erl")
    return tool("erl"), "+S", "1", "+sbwt", "none", "-noshell", "-pa", folder, "-s", "clock_users", "main"


@x86_only
@pytest.mark.slow
def test_erlang(trace, erlang):
    report = trace("env", "ERL_FLAGS=+JPperf true", *erlang, stacks=True, only=WALL_CLOCK)
    assert totals(report)["clock_users:stamp/0"] == totals(report)["clock_users:today/0"] == ROUNDS
    stack = row_of(report, "clock_users:stamp/0")["stack"]
    assert stack[0] == "erts_beamasm:normal_exit/0"
    functions = [name.removeprefix("clock_users:") for name in stack if name.startswith("clock_users:")]
    assert functions == ["main/0", "serve/1", "stamp/0"]


@pytest.mark.slow
def test_erlang_without_a_map(trace, erlang):
    report = trace(*erlang, only=WALL_CLOCK)
    assert totals(report)["erts_os_system_time"] >= ROUNDS
    assert notes_with("+JPperf true", report)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "command"),
    [("Ruby", ["ruby", "--disable-gems", "-e", "Time.now"]), ("PHP", ["php", "-n", "-r", "hrtime();"])],
)
def test_an_interpreter_whose_frames_cannot_be_named(trace, language, command):
    assert notes_with(f"The frames of {language} cannot be named", trace(tool(command[0]), *command[1:]))


def test_bun_is_not_taken_for_node(trace):
    report = trace(subject("like_bun.c", "-rdynamic"))
    assert totals(report)["interpret"] == 1
    assert notes_with("under Bun cannot be named", report)
    assert not notes_with("node", report)
