"""The libraries that audit reads are those that the real loaders take."""

import functools
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import MACHINE, ROOT, output_of, tool, x86_only
from vdsoscope.commands.audit.inputs.exclusions import Exclusions
from vdsoscope.commands.audit.inputs.targets import survey_paths
from vdsoscope.commands.audit.loading import search
from vdsoscope.commands.audit.loading.loader import Loader
from vdsoscope.programs.roots import Root

GLIBC = "/lib64/ld-linux-x86-64.so.2" if MACHINE == "x86_64" else "/lib/ld-linux-aarch64.so.1"
MUSL = f"/lib/ld-musl-{MACHINE}.so.1"
LOADERS = {
    "glibc": GLIBC,
    "musl": MUSL,
    "i386": "/lib/ld-linux.so.2",
    **{
        name: f"{ROOT}/.cache/conda/{name}/x86_64-conda-linux-gnu/sysroot{GLIBC}"
        for name in ("glibc-2.17", "glibc-2.28")
    },
}


def existing(loader):
    return loader if os.path.exists(loader) else pytest.skip(f"needs {loader}")


@pytest.fixture
def link(tmp_path):
    """Links a file with no code that needs these names. With `loader`, it is a program."""

    def run(path, *flags, i386):
        path.parent.mkdir(parents=True, exist_ok=True)
        output_of("ld", *["-melf_i386"] * i386, "-o", path, nothing(i386), *flags)
        return path

    @functools.cache
    def nothing(i386):
        output_of("as", *["--32"] * i386, "-o", tmp_path / f"nothing{i386}.o", input="nop\n")
        return tmp_path / f"nothing{i386}.o"

    @functools.cache
    def stand_in(name, i386):
        return run(tmp_path / f"stand-ins/{name.encode().hex()}{i386}", "-shared", "-soname", name, i386=i386)

    def link(path, *flags, needs=(), rpath=None, runpath=None, loader=None, i386=False):
        flags = [*flags, *(["-pie", "-e0", "-dynamic-linker", loader] if loader else ["-shared"])]
        if rpath or runpath:
            flags += ["--disable-new-dtags" if rpath else "--enable-new-dtags", "-rpath", rpath or runpath]
        return run(tmp_path / path, *flags, *(stand_in(name, i386) for name in needs), i386=i386)

    return link


def real_paths(paths, loader):
    return [path for path in map(os.path.realpath, paths) if path != os.path.realpath(loader)]


def agreed(program, loader, **environment):
    """The libraries in the order of loading, and the missing names, once the real loader has said the same."""
    if loader == MUSL:
        done = subprocess.run([loader, "--list", program], env=environment, capture_output=True, text=True)
        missing = re.findall(r"Error loading shared library (\S+):", done.stderr)
    else:
        done = subprocess.run(
            [program], env={**environment, "LD_TRACE_LOADED_OBJECTS": "1"}, capture_output=True, text=True
        )
        missing = re.findall(r"(\S+) => not found", done.stdout)
    theirs = real_paths(filter(os.path.exists, re.findall(r"(\S+) \(0x", done.stdout)), loader)
    found, gaps = Loader(None, environment).libraries(str(program))
    assert (real_paths(found, loader), {gap.subject for gap in gaps}) == (theirs, set(missing)), done
    return [os.path.relpath(path, Path(program).parent) for path in theirs], missing


@pytest.mark.mostly_slow
@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 12))])
@pytest.mark.parametrize("kind", LOADERS)
def test_generated_layouts(link, tmp_path, monkeypatch, kind, seed):
    loader, i386, choose = existing(LOADERS[kind]), kind == "i386", random.Random(f"{kind} {seed}")
    names = [f"lib{letter}.so" for letter in "pqrstu"]
    folders = ["a", "b", "c", "a/lib64", "a/lib32", f"a/lib/{MACHINE}-linux-gnu", f"b/{MACHINE}", "b/haswell", "b/i686"]
    subfolders = ["", "", "", "tls", "x86_64", "tls/x86_64", "haswell", "avx512_1", "i686/sse2", "sse2"]
    subfolders += [f"glibc-hwcaps/x86-64-v{level}" for level in (2, 3, 4)]
    entries = [f"{tmp_path}/{folder}" for folder in "abc"] * 2
    entries += ["$ORIGIN", "${ORIGIN}/../b", "$ORIGIN/c", "$ORIGIN/none/../a", "../a", ""]
    entries += [f"{tmp_path}/a/$LIB", f"{tmp_path}/b/${{PLATFORM}}"]

    def some_path(separators=":"):
        return choose.choice(separators).join(choose.sample(entries, choose.randint(1, 4)))

    def options():
        return {"needs": choose.sample(names, 2), "i386": i386, choose.choice(["rpath", "runpath"]): some_path()}

    for name in names:
        built = link(f"built/{name}", "-soname", choose.choice([name, name, choose.choice(names)]), **options())
        places = [f"{choose.choice(folders)}/{choose.choice(subfolders)}" for _ in range(12)]
        for place in [*places, *choose.sample("abc", 2)]:
            (tmp_path / place).mkdir(parents=True, exist_ok=True)
            shutil.copy(built, tmp_path / place)
    if MACHINE == "x86_64" and kind != "musl":
        link(f"a/{names[0]}", i386=not i386)
    monkeypatch.chdir(tmp_path / "c")
    loaded = []
    for n in range(3):
        program = link(f"main{n}", loader=loader, **options())
        loaded += agreed(program, loader)[0]
        loaded += agreed(program, loader, LD_LIBRARY_PATH=some_path(":;"))[0]
        loaded += agreed(program, loader, LD_LIBRARY_PATH=some_path(), LD_PRELOAD=f"{tmp_path}/built/{names[1]}")[0]
    assert loaded


@x86_only
def test_a_build_for_this_cpu_wins(link):
    if "x86-64-v2 (supported" not in subprocess.run([GLIBC, "--help"], capture_output=True, text=True).stdout:
        pytest.skip("needs glibc 2.33 and an x86-64-v2 CPU")
    link("libp.so")
    link("glibc-hwcaps/x86-64-v2/libp.so")
    program = link("main", needs=["libp.so"], runpath="$ORIGIN", loader=GLIBC)
    assert agreed(program, GLIBC) == (["glibc-hwcaps/x86-64-v2/libp.so"], [])


@pytest.mark.parametrize(
    ("loader", "tag", "missing"), [(GLIBC, "rpath", []), (GLIBC, "runpath", ["libq.so"]), (MUSL, "runpath", [])]
)
def test_what_is_inherited(link, loader, tag, missing):
    link("libp.so", needs=["libq.so"])
    link("libq.so")
    program = link("main", needs=["libp.so"], loader=existing(loader), **{tag: "$ORIGIN"})
    assert agreed(program, loader)[1] == missing


def test_musl_is_its_own_libm_and_libpthread(link):
    link("libm.so.6")
    link("libmine.so")
    program = link(
        "main", needs=["libm.so.6", "libpthread.so.0", "libmine.so"], runpath="$ORIGIN", loader=existing(MUSL)
    )
    assert agreed(program, MUSL) == (["libmine.so"], [])


@pytest.mark.parametrize(("listed", "taken"), [(None, "/usr/local/lib"), ("/none\n/opt/x\n", "/opt/x"), ("", None)])
def test_musls_path_file_is_beside_its_loader(link, tmp_path, listed, taken):
    for folder in ("usr/local/lib", "opt/x"):
        link(f"{folder}/libp.so")
    link(f"opt{MUSL}")
    link("main", needs=["libp.so"], loader=f"/opt{MUSL}")
    if listed is not None:
        (tmp_path / "opt/etc").mkdir()
        (tmp_path / f"opt/etc/ld-musl-{MACHINE}.path").write_text(listed)
    found, _ = Loader(Root(str(tmp_path), "/"), {}).libraries("/main")
    assert found[:-1] == ([f"{taken}/libp.so"] if taken else [])


@pytest.mark.parametrize(("path", "taken"), [("/none;sub", "sub/libp.so"), (":sub", "libp.so"), ("/none:", "libp.so")])
def test_semicolons_and_empty_entries(link, tmp_path, monkeypatch, path, taken):
    link("libp.so")
    link("sub/libp.so")
    monkeypatch.chdir(tmp_path)
    program = link("main", needs=["libp.so"], loader=GLIBC)
    assert agreed(program, GLIBC, LD_LIBRARY_PATH=path) == ([taken], [])
    assert agreed(program, GLIBC, LD_LIBRARY_PATH="") == ([], ["libp.so"])


def test_nodefaultlib(link):
    assert agreed(link("main", "-z", "nodefaultlib", needs=["libm.so.6"], loader=GLIBC), GLIBC) == ([], ["libm.so.6"])


@pytest.mark.mostly_slow
@pytest.mark.parametrize("layout", ["new", "compat"])
@pytest.mark.parametrize("kind", ["glibc", "glibc-2.17", "glibc-2.28"])
def test_the_cache_and_the_preload_file_of_an_image(link, tmp_path, kind, layout):
    if subprocess.run([tool("unshare"), "-Ur", "true"]).returncode:
        pytest.skip("needs user namespaces")
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin") or pytest.skip("needs ldconfig")
    builds = {
        "p": ["glibc-hwcaps/x86-64-v2", "glibc-hwcaps/x86-64-v4", "glibc-hwcaps/power9"],
        "q": ["tls"],
        "r": ["xeon_phi"],
    }
    for letter, folders in builds.items():
        for folder in ["", *folders]:
            link(f"opt/{folder}/lib{letter}.so.1", "-soname", f"lib{letter}.so.1", needs=["libc.so.6"])
    link("opt/libc.so.6", "-soname", "libc.so.6")
    link("early.so")
    link("main", needs=[f"lib{letter}.so.1" for letter in builds], loader="/ld.so")
    shutil.copy(existing(LOADERS[kind]), tmp_path / "ld.so")
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/ld.so.conf").write_text("/opt\n")
    (tmp_path / "etc/ld.so.preload").write_text("# /opt/libq.so.1\n/early.so:/absent.so\n")
    output_of("unshare", "-Ur", ldconfig, "-c", layout, "-r", tmp_path)
    listed = output_of("unshare", "-Ur", f"--root={tmp_path}", "/ld.so", "--list", "/main")
    theirs = [path for path in re.findall(r"(/\S+) \(0x", listed) if path != "/ld.so"]
    (plan,) = survey_paths(["/main"], str(tmp_path), Exclusions()).file_sets
    assert ([member.shown for member in plan.members], plan.gaps) == (["/main", *theirs, "/ld.so"], [])
    assert len(theirs) == 5


def test_a_setgid_program_ignores_the_environment_and_origin(link, tmp_path):
    for folder in ("environment", "origin", "fixed"):
        link(f"{folder}/libp.so")
    (source := tmp_path / "main.c").write_text(
        '#include <stdio.h>\nint main(void) { FILE *maps = fopen("/proc/self/maps", "r");'
        " for (int c; (c = getc(maps)) != EOF;) putchar(c); }"
    )
    flags = ["-Wl,--no-as-needed", f"-L{tmp_path}/fixed", "-lp", f"-Wl,-rpath,$ORIGIN/origin:{tmp_path}/fixed"]
    output_of("cc", source, *flags, "-o", program := tmp_path / "main")
    try:
        os.chown(program, -1, os.getgid() + 1)
    except OSError:
        pytest.skip("needs the right to give a file to another group")
    program.chmod(0o2755)
    environment = {"LD_LIBRARY_PATH": f"{tmp_path}/environment"}
    if f"{tmp_path}/fixed/libp.so" not in output_of(program, env=environment):
        pytest.skip("needs setgid to take effect")
    assert Loader(None, environment).libraries(str(program)).found[0] == f"{tmp_path}/fixed/libp.so"


def test_a_damaged_library_ends_the_search_and_is_blamed(link, tmp_path):
    link("good/libp.so")
    (tmp_path / "libp.so").write_text("INPUT(libp.so.1)\n" * 10)
    program = link("main", needs=["libp.so"], runpath="$ORIGIN:$ORIGIN/good", loader=GLIBC)
    assert "invalid ELF header" in subprocess.run([program], capture_output=True, text=True).stderr
    (gap,) = Loader(None, {}).libraries(str(program)).gaps
    assert (gap.subject, "cannot be read" in gap.reason) == (f"{tmp_path}/libp.so", True)


def test_the_limit_of_libraries_is_named(link, monkeypatch):
    monkeypatch.setattr(search, "MOST_LIBRARIES", 1)
    program = link("main", needs=["libm.so.6"], loader=GLIBC)
    assert "more than 1 libraries, which is the limit" in Loader(None, {}).libraries(str(program)).gaps[0].reason


def test_java_comes_with_the_vm_that_it_loads():
    loaded = subprocess.run(
        [tool("java"), "-version"], env={"LD_DEBUG": "files"}, capture_output=True, text=True
    ).stderr
    theirs = {os.path.realpath(path) for path in re.findall(r"calling init: (\S+/lib(?:jvm|java)\.so)", loaded)}
    (plan,) = survey_paths([tool("java")], None, Exclusions()).file_sets
    assert (len(theirs), theirs - {member.real for member in plan.members}, plan.gaps) == (2, set(), [])


@pytest.mark.parametrize(
    ("launcher", "jli", "folder"),
    [
        ("bin/javac", "lib/ARCH/jli", "jre/lib/ARCH"),  # JDK 8
        ("bin/java", "lib/ARCH/jli", "lib/ARCH"),  # JRE 8
        ("bin/jshell", "lib/jli", "lib"),  # 9 to 11
        ("bin/keytool", "lib", "lib"),
    ],
)
def test_each_layout_of_a_jdk(link, tmp_path, launcher, jli, folder):
    jli, folder = (text.replace("ARCH", "amd64" if MACHINE == "x86_64" else MACHINE) for text in (jli, folder))
    link(f"{jli}/libjli.so")
    link(f"{folder}/libjava.so", needs=["libjvm.so"])
    program = link(launcher, needs=["libjli.so"], rpath=f"$ORIGIN/../{jli}", loader=GLIBC)
    assert [gap.subject for gap in Loader(None, {}).libraries(str(program)).gaps] == ["libjvm.so"]
    for vm in ("server", "zero"):
        link(f"{folder}/{vm}/libjvm.so", "-soname", "libjvm.so")
    (tmp_path / folder / "jvm.cfg").write_text("# -server KNOWN\n-client IGNORE\n-zero KNOWN\n-server KNOWN\n")
    found, gaps = Loader(None, {}).libraries(str(program))
    assert (found[-2:], gaps) == ([f"{tmp_path}/{folder}/zero/libjvm.so", f"{tmp_path}/{folder}/libjava.so"], [])
    assert Loader(None, {}).libraries(f"{tmp_path}/{folder}/libjava.so") == ([found[-2]], [])
