"""Ways to io_uring, rseq and the vDSO that a gate must find, or else call a gap."""

import shutil

import pytest

import vdsoscope
from fixtures.subjects import PROGRAMS
from tests.support import MACHINE, ROOT, output_of, run, subject, tool, x86_only

NEW_GO = ROOT / ".cache/conda/go/bin/go"
SHARED = ("-shared", "-fPIC", "-Dmain=start_ring")
LINKS = [(), ("-O0",), ("-no-pie", "-fno-pic"), ("-fno-plt", "-s"), ("-static",), ("-static", "-s")]
LINKS += [("-m32",), ("-m32", "-static")] if MACHINE == "x86_64" else []
STATIC_LINKS = [("-static",), ("-static-pie",)]
if MACHINE == "x86_64":
    STATIC_LINKS += [("-static", "-fPIC", "-Wa,-mrelax-relocations=no"), ("-static", "-m32"), ("-static-pie", "-m32")]


def verdict(path, kind="io_uring"):
    result = vdsoscope.audit_programs(path, fail_on=[kind])
    if any(failure.kinds for failure in result.failures):
        return "found"
    return "gap" if result.failures else "clean"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("compiler", "machine", "flags"),
    [
        ("go", "amd64", ()),
        ("go", "amd64", ("-ldflags=-s -w", "-buildmode=pie")),
        ("go", "386", ("-ldflags=-s -w",)),
        ("go", "arm64", ("-ldflags=-s -w",)),
        (str(NEW_GO), "amd64", ("-ldflags=-s -w",)),
    ],
    ids=["amd64", "stripped pie", "386", "arm64", "a recent Go"],
)
def test_gos_raw_syscalls(monkeypatch, compiler, machine, flags):
    monkeypatch.setenv("GOARCH", machine)
    result = vdsoscope.audit_programs(subject("raw_calls.go", f"-tags={machine}", *flags, compiler=compiler))
    assert {(f.name, f.symbol) for f in result.targets[0].findings if f.kind == "io_uring"} == {
        ("io_uring_setup", "main.direct"),
        ("io_uring_enter", "main.blocking"),
        ("io_uring_register", "main.layered"),
    }
    assert [gap.reason for gap in result.gaps if "run time" in gap.reason] == [
        "it makes a syscall whose number is only known at run time (at main.fromVariable)"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["now.go", "now.rs"])
def test_ordinary_go_and_rust_pass(name):
    assert verdict(subject(name)) == "clean"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["date", "curl", "git", "perl", "java"])
def test_ordinary_programs_have_no_gap(name):
    assert vdsoscope.audit_programs(tool(name)).gaps == ()


@pytest.mark.mostly_slow
@pytest.mark.parametrize("flags", LINKS, ids=" ".join)
def test_a_number_is_followed_through_a_wrapper(flags):
    assert verdict(subject("numbered.c", "-DWAY=through_a_wrapper", *flags)) == "found"
    assert verdict(subject("numbered.c", "-DWAY=through_a_wrapper", "-DNUMBER=SYS_getppid", *flags)) == "clean"


@pytest.mark.mostly_slow
@pytest.mark.parametrize("flags", LINKS, ids=" ".join)
@pytest.mark.parametrize("way", ["from_a_variable", "through_a_pointer", "through_a_pointer_to_the_wrapper"])
def test_a_number_that_cannot_be_followed_is_a_gap(way, flags):
    program = subject("numbered.c", f"-DWAY={way}", *flags)
    assert (verdict(program), verdict(program, "vsyscall")) == ("gap", "clean")


@x86_only
def test_syscall_is_followed_through_a_register():
    assert verdict(subject("numbered.c", "-DWAY=through_a_register")) == "found"
    assert verdict(subject("numbered.c", "-DWAY=through_a_register", "-DNUMBER=SYS_getppid")) == "clean"


@x86_only
def test_a_call_through_the_got_counts_beside_those_through_the_plt(tmp_path):
    """So it is when Rust and C are linked together."""
    with_plt = subject("numbered.c", "-c", "-DNUMBER=SYS_getpid")
    without = subject("numbered.c", "-c", "-fno-plt", "-Dmain=start_ring")
    output_of("cc", with_plt, without, "-o", tmp_path / "main")
    assert verdict(tmp_path / "main") == "found"


@pytest.mark.mostly_slow
@pytest.mark.parametrize("compiler", ["musl-gcc", "cc"])
def test_a_stripped_static_program_that_calls_libc_through_its_got(compiler):
    """So does Rust for musl."""
    flags = ("-static", "-s", "-fPIC", "-fno-plt", "-Wl,--no-relax")
    flags += ("-Wa,-mrelax-relocations=no",) if MACHINE == "x86_64" else ()
    expected = "found" if MACHINE == "x86_64" else "gap"
    assert verdict(subject("numbered.c", *flags, compiler=compiler)) == expected
    assert verdict(subject("read_clock.c", *flags, compiler=compiler), "vdso") == "found"


def test_liburing_that_is_opened_by_name():
    assert verdict(subject("numbered.c", "-DWAY=through_liburing_if_installed")) == "found"


@pytest.mark.mostly_slow
@pytest.mark.parametrize("flags", [(), ("-no-pie", "-fno-pic"), ("-fPIC",), ("-static",)], ids=" ".join)
def test_a_variable_of_libcs_however_it_is_linked(flags):
    assert verdict(subject("rseq_area.c", *flags), "rseq") == "found"


@pytest.mark.mostly_slow
@pytest.mark.parametrize("flags", STATIC_LINKS, ids=" ".join)
def test_a_variable_of_libcs_that_has_lost_its_name(flags):
    assert verdict(subject("rseq_area.c", "-s", *flags), "rseq") == "found"
    assert verdict(subject("clock_on_the_way.c", "-DWAY=print_end_of_stack", "-s", *flags), "rseq") == "clean"


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("compiler", "way"),
    [("cc", "list_interfaces"), ("musl-gcc", "wait_with_deadline"), ("musl-gcc", "open_temporary_file")],
)
def test_a_clock_that_a_stripped_static_libc_reads_on_the_way(compiler, way):
    def built(*flags):
        return subject("clock_on_the_way.c", f"-DWAY={way}", "-static", *flags, compiler=compiler)

    assert verdict(built(), "vdso") == "found"
    assert verdict(built("-s"), "vdso") in ("found", "gap")
    assert verdict(built("-s"), "io_uring") == "clean"


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("compiler", "flags"), [("musl-gcc", ("-static",)), *(("cc", flags) for flags in STATIC_LINKS)], ids=str
)
def test_a_stripped_static_program_that_reads_no_clock_passes(compiler, flags):
    program = subject("clock_on_the_way.c", "-DWAY=allocate_and_print", "-s", *flags, compiler=compiler)
    assert verdict(program, "vdso,rseq") == "clean"


@pytest.mark.mostly_slow
def test_a_resolver_that_libc_brought_along_is_no_finding():
    assert verdict(subject("clock_on_the_way.c", "-DWAY=start_thread", "-static"), "vdso") == "clean"
    assert verdict(subject("clock_on_the_way.c", "-DWAY=start_thread", "-static", "-s"), "vdso") != "found"


def program_with(folder, *flags):
    output_of("cc", PROGRAMS / "idle.c", "-Wl,--no-as-needed,-rpath,$ORIGIN", *flags, "-o", folder / "main")
    return folder / "main"


@pytest.mark.parametrize("name", ["libring.so", "librt.so.9", "libc.musl-ring.so", "libstdc++.so.9"])
def test_a_library_is_not_taken_for_libc_by_its_names(tmp_path, name):
    (versions := tmp_path / "versions").write_text("GLIBC_2.17 { global: *; };")
    flags = [*SHARED, "-D_GNU_SOURCE", f"-Wl,--version-script={versions},-soname,{name}"]
    output_of("cc", PROGRAMS / "numbered.c", *flags, "-o", tmp_path / name)
    assert verdict(program_with(tmp_path, tmp_path / name)) == "found"


def test_code_that_is_linked_after_a_static_libc(tmp_path):
    ring = subject("numbered.c", "-c", "-Dmain=start_ring")
    shutil.copy(ring, tmp_path / "ring.o")
    output_of("cc", "-static", PROGRAMS / "idle.c", "-lc", tmp_path / "ring.o", "-o", tmp_path / "main")
    assert verdict(tmp_path / "main") == "found"


@pytest.mark.parametrize("option", ["--audit", "--depaudit"])
def test_an_auditor_that_the_program_names(tmp_path, option):
    program = program_with(tmp_path, f"-Wl,{option}=libring.so")
    assert verdict(program) == "gap"
    shutil.copy(subject("numbered.c", *SHARED), tmp_path / "libring.so")
    assert verdict(program) == "found"


def test_an_auditor_from_the_environment(monkeypatch):
    program, auditor = subject("idle.c"), subject("numbered.c", *SHARED)
    monkeypatch.setenv("LD_AUDIT", f"absent.so:{auditor}")
    assert verdict(program) == "found"


@pytest.mark.parametrize(("option", "if_absent"), [("--auxiliary", "clean"), ("--filter", "gap")])
def test_a_library_that_stands_for_another(tmp_path, option, if_absent):
    flags = f"-Wl,{option}=libring.so,-rpath,$ORIGIN,-soname,libfront.so"
    shutil.copy(subject("library.c", "-shared", "-fPIC", flags), tmp_path / "libfront.so")
    program = program_with(tmp_path, tmp_path / "libfront.so")
    assert verdict(program) == if_absent
    shutil.copy(subject("numbered.c", *SHARED), tmp_path / "libring.so")
    assert verdict(program) == "found"


def test_a_link_to_a_folder_elsewhere_is_followed(tmp_path):
    for name in ("app", "store"):
        (tmp_path / name).mkdir()
    shutil.copy(subject("idle.c"), tmp_path / "app/idle")
    shutil.copy(subject("numbered.c"), tmp_path / "store/ring")
    (tmp_path / "app/bin").symlink_to("../store")
    (tmp_path / "store/again").symlink_to(".")
    assert "app/bin/ring uses io_uring" in run("audit", tmp_path / "app", "--fail-on", "io_uring", status=1).stderr
