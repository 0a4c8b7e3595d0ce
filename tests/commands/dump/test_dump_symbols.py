"""`dump --symbols`, held against readelf and put to use in gdb and perf."""

import os
import re
import subprocess

import pytest

import vdsoscope
from fixtures import machine
from fixtures.debug_pair import TOOLS, build_pair
from tests.support import CORPUS, need, need_export, output_of, report, run, subject, tool
from vdsoscope.commands.dump import symbol_table
from vdsoscope.image.vdso import Vdso


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    for name in TOOLS:
        tool(name)
    return build_pair(tmp_path_factory.mktemp("pair"))


def functions_by_readelf(path):
    done = subprocess.run([tool("readelf"), "-sW", path], capture_output=True, text=True, check=True)
    assert done.stderr == ""
    rows = re.findall(r": (\w+) +(\d+) FUNC .* \d+ (.+)", done.stdout.partition("'.symtab'")[2])
    return sorted((name, int(value, 16), int(size)) for value, size, name in rows)


def check_image(original, result):
    before, after = Vdso(original, ""), Vdso(result.data, "")
    loaded = slice(before.elf.header.e_ehsize, before.loaded)
    assert (after.build_id, after.exports, after.data[loaded]) == (before.build_id, before.exports, original[loaded])
    assert after.elf.segments == before.elf.segments
    expected = [(f.name, f.address, f.size) for f in (*result.functions, *before.functions)]
    seen = functions_by_readelf(result.path)
    thumb = int(before.abi == "arm")
    assert [(n, at & ~thumb, size) for n, at, size in seen] == sorted(
        (n, at & ~thumb, size) for n, at, size in expected
    )
    assert all(function.size for function in result.functions)


@pytest.mark.slow
def test_a_live_image(abi, tmp_path):
    check_image(vdsoscope.dump(abi=abi).data, vdsoscope.dump(tmp_path / "out", abi=abi, symbols=True))


@pytest.mark.parametrize(
    "path", {path.name.split("-")[0]: path for path in CORPUS}.values(), ids=lambda path: path.stem
)
def test_each_abi(path, tmp_path):
    check_image(path.read_bytes(), vdsoscope.dump(tmp_path / "out", file=path, symbols=True))


@pytest.mark.slow
def test_true_names_replace_inferred_ones(pair, tmp_path):
    image, debug_file = pair
    first = vdsoscope.dump(tmp_path / "first", file=image, symbols=True)
    check_image(image.read_bytes(), first)
    second = report("dump", "--symbols", "--file", first.path, "--debug-file", debug_file, "-o", tmp_path / "second")
    assert functions_by_readelf(second["path"]) == functions_by_readelf(debug_file)
    (inferred,), (true,) = first.functions, second["functions"]
    assert (inferred.inferred, first.debug_file, second["debug_file"]) == (True, None, str(debug_file))
    assert true == {"name": "fill_reading", "address": hex(inferred.address), "size": inferred.size, "inferred": False}


@pytest.mark.slow
def test_stdout_gets_the_image_alone(pair):
    done = run("dump", "--symbols", "--file", pair[0], "-o", "-", text=False)
    assert (bool(Vdso(done.stdout, "").elf.section(".symtab")), done.stderr) == (True, b"")


@pytest.mark.slow
def test_a_refusal_leaves_the_old_file(pair, tmp_path):
    image, debug_file = pair
    cut, output = tmp_path / "cut", tmp_path / "out"
    cut.write_bytes(image.read_bytes()[: Vdso(image.read_bytes(), "").loaded])
    output.write_text("old")
    for words, reason in (
        (["--file", image, "--symbols"], "--force"),
        (["--file", image, "--force", "--debug-file", debug_file], "Add --symbols"),
        (["--force", "--symbols", "--debug-file", debug_file], "build id"),
        (["--file", cut, "--force", "--symbols"], "no section headers"),
    ):
        assert reason in run("dump", "-o", output, *words, status=2).stderr
    assert (output.read_text(), sorted(os.listdir(tmp_path))) == ("old", ["cut", "out"])


@pytest.mark.parametrize(
    "child", ["os.kill(os.getpid(), 9)", "os.write(1, bytes.fromhex(json.load(sys.stdin)['image']))"]
)
def test_a_child_that_dies_or_adds_nothing_is_an_error(child, pair, tmp_path, monkeypatch):
    (tmp_path / "child.py").write_text(f"import json, os, sys; {child}")
    monkeypatch.setattr(symbol_table, "_CHILD", str(tmp_path / "child.py"))
    with pytest.raises(vdsoscope.InputError, match="lief could not"):
        vdsoscope.dump(tmp_path / "out", file=pair[0], symbols=True)
    assert not (tmp_path / "out").exists()


class User:
    """Has an empty home, has run `dump --symbols`, and pastes what it printed into a shell."""

    def __init__(self, folder, name):
        self.home = folder / "my home"
        self.home.mkdir()
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.home), "LC_ALL": "C.UTF-8"}
        self.options = {"env": environment, "cwd": folder, "timeout": 120}
        text = run("dump", "--symbols", "-o", folder / name, env={**os.environ, **environment}).stdout
        assert list(self.home.iterdir()) == []
        self.functions = {name: int(at, 16) for at, name in re.findall(r"^ +(0x\w+) +[\d,]+  (\S+)", text, re.M)}
        self.commands = {
            name: lines.rstrip() for name, lines in re.findall(r"^To use them in (\w+) .*\n((?:  .*\n)+)", text, re.M)
        }
        if not self.functions and not machine.has_internal_vdso_functions():
            pytest.skip("needs a vDSO with internal functions")
        assert self.functions

    def shell(self, script):
        return output_of("bash", "-ec", script, **self.options)


@pytest.mark.slow
def test_gdb_names_internal_code(tmp_path):
    tool("gdb")
    user = User(tmp_path, "it's a $name\n.so")
    script = ["break main", "run", "python import re"]
    script += ["python base = int(re.search(r'SYSINFO_EHDR.* (0x\\w+)', gdb.execute('info auxv', False, True))[1], 16)"]
    script += [f"python gdb.execute('info symbol %d' % (base + {at + 1}))" for at in user.functions.values()]
    (tmp_path / "script").write_text("\n".join(script))
    arguments = f"-nx -batch -x script {subject('calls.c')}"
    if "Python" in user.shell("gdb -nx -batch -ex python\\ pass 2>&1 || true"):
        pytest.skip("needs a gdb with Python")
    assert user.shell(f"gdb {arguments}").count("No symbol matches") == len(user.functions)
    shown = user.shell(f"{user.commands['gdb']} {arguments}")
    assert re.findall(r"^(\S+) \+ 1 in section", shown, re.M) == list(user.functions)


@pytest.mark.slow
@pytest.mark.parametrize("order", ["record first", "commands first"])
def test_perf_names_internal_code(order, tmp_path):
    need("perf")
    need_export("getrandom")  # its cipher is an internal function in every kernel, and takes most of the time
    probe = [tool("perf"), "record", "-N", "-e", "cpu-clock:u", "-o", tmp_path / "probe", "true"]
    if subprocess.run(probe, capture_output=True, env={**os.environ, "HOME": str(tmp_path)}).returncode:
        pytest.skip("needs a perf that can record")
    user = User(tmp_path, "it's a $name.so")
    steps = [f"perf record -o data -e cpu-clock:u {subject('inner_code.c')}", user.commands["perf"]]
    show = "perf report -i data --stdio -f --dsos '[vdso]' --sort sym"
    if order == "commands first":
        steps.reverse()
    user.shell(steps[0])
    if order == "record first":
        assert not set(user.shell(show).split()) & set(user.functions)
    user.shell(steps[1])
    names = set(re.findall(r"\[\.\] (\S+)", user.shell(show)))
    exports = {symbol.name for symbol in vdsoscope.symbols().symbols}
    assert names - exports
    assert names - exports <= set(user.functions)
