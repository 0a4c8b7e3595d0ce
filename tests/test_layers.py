"""Imports point one way, and a command loads only what it uses."""

import ast
import graphlib
import subprocess
import sys

import pytest

from tests.support import ROOT
from vdsoscope.cli import COMMANDS

LAYERS = ["base", "arch", "image", "programs", "host", "engine", "listing", "commands", "render", "cli"]
BUILD_ON_OTHERS = ("audit", "doctor")
ENTRY_POINTS = ("__init__", "__main__")


def name_of(path):
    return ".".join(path.relative_to(ROOT / "vdsoscope").with_suffix("").parts)


SOURCES = [path for path in (ROOT / "vdsoscope").rglob("*.py") if path.parent.name != "_native"]
TREES = {name_of(path): ast.parse(path.read_text()) for path in SOURCES}


def resolve(dotted):
    """The module that defines `vdsoscope.a.b.c`."""
    parts = dotted.split(".")[1:]
    while parts:
        for name in (".".join(parts), ".".join([*parts, "__init__"])):
            if name in TREES:
                return name
        parts.pop()
    return "errors" if "._native" in dotted else "__init__"  # what the build writes is as basic as that


def imports_of(tree):
    """Those inside functions and those for type checkers count too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        else:
            continue
        yield from (resolve(name) for name in names if name.split(".")[0] == "vdsoscope")


IMPORTS = {name: set(imports_of(tree)) for name, tree in TREES.items() if name not in ENTRY_POINTS}
EDGES = sorted((importer, imported) for importer, each in IMPORTS.items() for imported in each)


def rank(module):
    if module == "__init__":  # the public API gathers commands and renderers, so only the CLI may use it
        return LAYERS.index("cli")
    return LAYERS.index(module.split(".")[0] if "." in module else "base")


def command_of(module):
    parts = module.split(".")
    return parts[1] if parts[0] == "commands" and len(parts) > 2 else None


def test_a_layer_uses_only_those_before_it():
    assert {rank(importer) for importer, _ in EDGES} == set(range(len(LAYERS)))
    assert [(importer, imported) for importer, imported in EDGES if rank(imported) > rank(importer)] == []


def test_only_doctor_and_audit_build_on_other_commands():
    uses = {}
    for importer, imported in EDGES:
        user, used = command_of(importer), command_of(imported)
        if user and used and user != used:
            uses.setdefault(user, set()).add(used)
    assert set(uses) == set(BUILD_ON_OTHERS)
    graphlib.TopologicalSorter(uses).prepare()  # raises on a circle


def test_every_command_has_a_folder_of_its_name():
    assert set(map(command_of, TREES)) - {None} == {name.replace("-", "_") for name in COMMANDS}


def test_the_library_never_prints():
    below_render = {name: TREES[name] for name in IMPORTS if rank(name) < LAYERS.index("render")}
    for name, tree in below_render.items():
        assert not any(isinstance(node, ast.Name) and node.id == "print" for node in ast.walk(tree)), name


def modules_loaded_by(script):
    """The CLI ends in os._exit, so the list is written from there."""
    prelude = "import os, sys; leave = os._exit\n"
    prelude += "os._exit = lambda status: (os.write(2, ('\\n' + ' '.join(sys.modules)).encode()), leave(status))\n"
    done = subprocess.run([sys.executable, "-c", prelude + script], capture_output=True, text=True, check=True)
    return set(done.stderr.splitlines()[-1].split())


def test_importing_the_package_loads_next_to_nothing():
    loaded = modules_loaded_by("import vdsoscope; os._exit(0)")
    assert {name for name in loaded if name.startswith("vdsoscope")} == {"vdsoscope", "vdsoscope.errors"}


@pytest.mark.parametrize(
    ("words", "commands"),
    [
        ("disasm clock_gettime", {"disasm"}),
        ("info", {"info"}),
        ("maps", {"maps"}),
        ("verify", {"verify"}),
        ("audit", {"audit", "verify"}),
        ("trace -c true", {"trace"}),
    ],
)
def test_a_command_loads_only_what_it_uses(words, commands):
    loaded = modules_loaded_by(f"sys.argv[1:] = {words.split()}; from vdsoscope.cli import main; main()")
    assert {name.split(".")[2] for name in loaded if name.startswith("vdsoscope.commands.")} == commands
    assert not loaded & {"lief", "matplotlib", "vdsoscope.programs"}
