"""Which files a path stands for, and what is said of one that is not audited."""

import gzip
import io
import lzma
import os
import re
import shutil
import subprocess
import tarfile
import zipfile

import pytest

import vdsoscope
from tests.support import output_of, run, running, subject, tool, without_privilege
from vdsoscope.commands.audit.inputs.exclusions import Exclusions
from vdsoscope.commands.audit.inputs.processes import file_set_of_process
from vdsoscope.commands.audit.inputs.targets import survey_paths


def file_sets_of_paths(paths, root):
    return survey_paths(paths, root, Exclusions()).file_sets


def plan_of(path, root=None):
    (plan,) = file_sets_of_paths([str(path)], root and str(root))
    return plan


def script(path, line):
    path.write_text(f"#!{line}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("name", "unread"),
    [("bash", "the commands that job runs"), ("python3.12", "extension modules that job"), ("node", "addons that job")],
)
def test_a_script_says_what_was_not_read(tmp_path, name, unread):
    (tmp_path / name).symlink_to(subject("idle.c"))
    plan = plan_of(script(tmp_path / "job", tmp_path / name))
    assert (plan.error, [unread in gap.reason for gap in plan.gaps]) == (None, [True])


def test_a_script_that_was_saved_with_a_bom_is_still_a_script(tmp_path):
    path = script(tmp_path / "job", subject("idle.c"))
    clean = plan_of(path)
    path.write_text(path.read_text(), encoding="utf-8-sig")
    assert (plan_of(path).error, plan_of(path).gaps) == (None, clean.gaps)


@pytest.mark.parametrize(
    "arguments",
    ["say", "-S say -x", "-Ssay", "-S -u A B='c d' say", "--split-string=-C / say", "-iS PATH=HERE say", "-S HERE/say"],
)
def test_env_leads_where_it_really_does(tmp_path, monkeypatch, arguments):
    shutil.copy(tool("echo"), tmp_path / "say")
    if "HERE" not in arguments:
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    job = script(tmp_path / "job", f"{tool('env')} {arguments.replace('HERE', str(tmp_path))}")
    assert str(job) in output_of(job)
    assert plan_of(job).interpreter == f"{tmp_path}/say"


def test_interpreters_nest_as_deep_as_in_the_kernel(tmp_path):
    chain = [tool("true")]
    for n in range(6):
        chain.append(script(tmp_path / str(n), chain[-1]))
    subprocess.run([chain[5]], check=True)
    assert plan_of(chain[5]).error is None
    with pytest.raises(OSError, match="Too many levels"):
        subprocess.run([chain[6]])
    assert plan_of(chain[6]).error == "it leads through more than 5 interpreters, which is the limit"


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("", "names no interpreter"),
        ("/none/sh", "/none/sh, cannot be found"),
        ("/usr/bin/env no-such-program", "cannot be found in PATH"),
        ("/usr/bin/env -S 'sh", "quote"),
        ("/etc/passwd", "/etc/passwd, cannot be audited: it is not an ELF"),
    ],
)
def test_a_bad_interpreter_is_blamed_even_in_a_folder(tmp_path, line, error):
    script(tmp_path / "job", line)
    assert error in plan_of(tmp_path).error


def tar_of(name):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo(name))
    return packed.getvalue()


def zip_of(name):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr(name, "")
    return packed.getvalue()


FILES = [
    (tar_of("bin/sh"), "a tar archive", "tar -xf"),
    (gzip.compress(tar_of("bin/sh")), "a tar archive", "tar -xf"),
    (tar_of("blobs/sha256/0"), "container image", "--root"),
    (lzma.compress(tar_of("5f" * 32 + "/layer.tar")), "container image", "docker export"),
    (gzip.compress(b"text"), "compressed with gzip", "Decompress"),
    (b"\x1f\x8b\x08" + b"\xff" * 40, "compressed with gzip", "Decompress"),
    (zip_of("a"), "a zip archive", "unzip"),
    (zip_of("META-INF/MANIFEST.MF"), "a Java archive", "--pid"),
    (b"!<arch>\ndebian-binary   ", "Debian package", "dpkg-deb -x"),
    (b"!<arch>\n/               ", "static library", "linked with it"),
    (b"\xed\xab\xee\xdb\3\0", "RPM", "rpm2cpio"),
    (b"hsqs\1\0\0\0", "squashfs", "unsquashfs"),
    (b"\xcf\xfa\xed\xfe\7\0\0\1", "Mach-O", "Linux build"),
    (b"\xca\xfe\xba\xbe\0\0\0\2", "Mach-O", "Linux build"),
    (b"\xca\xfe\xba\xbe\0\0\0\x3d", "Java class", "java"),
    (b"\0asm\1\0\0\0", "WebAssembly", "runtime"),
    (b'{"defaultAction": "SCMP_ACT_ALLOW"}', "seccomp profile", "--seccomp"),
    ("kind: SeccompProfile".encode("utf-16"), "seccomp profile", "--seccomp"),
    (b"import time\n", "not an ELF", "interpreter"),
    (b"", "empty", "Give a program"),
]


@pytest.mark.parametrize(("content", "cause", "remedy"), FILES, ids=[cause for _, cause, _ in FILES])
def test_another_kind_of_file_gets_its_own_remedy(tmp_path, content, cause, remedy):
    (tmp_path / "file").write_bytes(content)
    plan = plan_of(tmp_path / "file")
    assert (cause in plan.error, remedy in plan.remedy) == (True, True), plan
    assert file_sets_of_paths([str(tmp_path)], None) == []


@pytest.mark.parametrize(
    ("at", "patch", "cause", "remedy"),
    [
        (8, b"AI\2", "AppImage", "--appimage-extract"),
        (16, b"\1", "object file", "linked"),
        (16, b"\4", "core file", "dumped it"),
        (18, b"\xf3", "this is for riscv", "a build of it"),
        (18, b"\x2b", "this is for EM_SPARCV9", "a build of it"),
    ],
)
def test_another_kind_of_elf_file(tmp_path, at, patch, cause, remedy):
    with open(shutil.copy(subject("idle.c"), tmp_path / "file"), "r+b") as file:
        os.pwrite(file.fileno(), patch, at)
    plan = plan_of(tmp_path / "file")
    assert (cause in plan.error, remedy in plan.remedy) == (True, True), plan


def test_an_oci_layout_is_not_an_empty_folder(tmp_path):
    (tmp_path / "blobs").mkdir()
    (tmp_path / "oci-layout").write_text("{}")
    assert [failure.error for failure in vdsoscope.audit_programs(tmp_path).failures] == [
        "it is an OCI image, whose layers are packed"
    ]


def test_the_command_gives_that_remedy_alone(tmp_path):
    (tmp_path / "file").write_bytes(tar_of("bin/sh"))
    said = " ".join(run("audit", tmp_path / "file", status=2).stderr.split())
    assert ("tar -xf" in said, "a complete program" in said) == (True, False)


def test_a_script_does_not_pass_a_gate_in_silence(tmp_path):
    (tmp_path / "sh").symlink_to(subject("idle.c"))
    job = script(tmp_path / "job", tmp_path / "sh")
    assert "the commands that job runs" in " ".join(run("audit", job, "--fail-on", "vdso", status=2).stderr.split())


@pytest.mark.parametrize("inside", [False, True])
def test_a_bad_path_is_blamed_on_its_cause(tmp_path, inside):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "file").touch()
    causes = {
        "loop": "more than 40 links",
        "file/x": "Not a directory",
        "none/../file": "No such file",
        "x" * 256: "255",
    }
    for path, cause in causes.items():
        plan = plan_of(f"/{path}", tmp_path) if inside else plan_of(f"{tmp_path}/{path}")
        assert (cause in plan.error, bool(plan.remedy)) == (True, True)


def test_a_named_folder_that_cannot_be_read_is_an_error(tmp_path):
    (tmp_path / "shut").mkdir(0)
    assert "Permission denied" in run("audit", tmp_path / "shut", under=without_privilege(), status=2).stderr


@pytest.fixture
def nest(tmp_path):
    """Makes folders in one another, with a program in the last."""

    def nest(name, depth):
        folder = os.open(tmp_path, os.O_PATH)
        for _ in range(depth):
            os.mkdir(name, dir_fd=folder)
            outer, folder = folder, os.open(name, os.O_PATH, dir_fd=folder)
            os.close(outer)
        shutil.copy(subject("idle.c", "-static"), f"/proc/self/fd/{folder}/main")
        os.close(folder)

    yield nest
    output_of("rm", "-rf", tmp_path)  # too deep for shutil


@pytest.mark.parametrize("inside", [False, True])
def test_a_deep_folder_is_not_resolved_anew_at_each_level(tmp_path, nest, monkeypatch, inside):
    nest("d", 400)
    looked_up, lstat = [], os.lstat
    with monkeypatch.context() as patch:
        patch.setattr(os, "lstat", lambda path: looked_up.append(path) or lstat(path))
        plan = plan_of("/", tmp_path) if inside else plan_of(tmp_path)
    assert (plan.error, plan.path.endswith("/d" * 400 + "/main")) == (None, True)
    assert len(looked_up) < 400


def test_the_limit_of_a_paths_length_is_named(tmp_path, nest):
    nest("d" * 200, 25)
    assert "longer than 4,096 bytes" in plan_of(tmp_path).error


@pytest.fixture
def image(tmp_path):
    """A root whose /app/main needs libpoll.so, which only LD_LIBRARY_PATH and an absolute link lead to."""
    for folder in ("app", "links", "store", "old"):
        (tmp_path / folder).mkdir()
    shutil.copy(subject("library.c", "-shared", "-fPIC", "-Wl,-soname,libpoll.so"), tmp_path / "store/libpoll.so")
    (tmp_path / "links/libpoll.so").symlink_to("/store/libpoll.so")
    (source := tmp_path / "main.c").write_text(
        '#include <unistd.h>\nint main(void) { char c; return write(1, "ready\\n", 6) + read(0, &c, 1); }'
    )
    output_of("cc", source, "-Wl,--no-as-needed", f"-L{tmp_path}/store", "-lpoll", "-o", tmp_path / "app/main")
    for path in re.findall(r"(/\S+) \(0x", output_of("ldd", tmp_path / "app/main")):
        os.makedirs(f"{tmp_path}{os.path.dirname(path)}", exist_ok=True)
        shutil.copy(path, f"{tmp_path}{path}")
    script(tmp_path / "app/job", "/app/main")
    return tmp_path


@pytest.fixture(params=["chroot", "mount namespace"])
def contained(request, image):
    """The pid of /app/main, running in that root. It takes no privilege."""
    if subprocess.run([tool("unshare"), "-Urm", "true"]).returncode:
        pytest.skip("needs user namespaces")
    command = [tool("unshare"), "-Ur", f"--root={image}", "/app/main"]
    if request.param == "mount namespace":
        pivot = shutil.which("pivot_root", path="/sbin:/usr/sbin") or pytest.skip("needs pivot_root")
        steps = f"{tool('mount')} --bind $0 $0 && cd $0 && {pivot} . old && exec /app/main"
        command = [tool("unshare"), "-Urm", tool("sh"), "-c", steps, image]
    with running(*command, env={"LD_LIBRARY_PATH": "/links"}) as child:
        yield child.pid


def test_a_containers_files_come_from_its_root(contained, image):
    def libraries_found_in(path):
        (target,) = vdsoscope.audit_programs(f"/proc/{contained}/{path}").targets
        assert target.error is None
        return [finding.object for finding in target.findings if finding.symbol == "library_poll"]

    for path in ("exe", "root/app/main", "root/app/job", "root/../app/main"):
        assert libraries_found_in(path) == ["/links/libpoll.so"]
    assert [plan.error for plan in file_sets_of_paths([f"/proc/{contained}/root/app"], None)] == [None, None]
    assert plan_of("/app/job", f"/proc/{contained}/root").members[0].real == f"/proc/{contained}/root/app/main"
    (image / "shortcut").symlink_to(f"/proc/{contained}/root/app")
    assert plan_of(image / "shortcut/main").gaps == []
    (image / "app/main").unlink()
    assert libraries_found_in("exe") == ["/links/libpoll.so"]


def test_a_contained_process_is_read_without_map_files(contained):
    plan = file_set_of_process(contained, Exclusions())
    assert (plan.gaps, len(plan.members)) == ([], 4)
    assert all(member.real.startswith(f"/proc/{contained}/root/") for member in plan.members)


def test_a_program_that_has_only_a_descriptor():
    with open(os.memfd_create("program"), "wb") as file, open(subject("read_clock.c"), "rb") as program:
        file.write(program.read())
        file.flush()
        (target,) = vdsoscope.audit_programs(f"/dev/fd/{file.fileno()}").targets
    assert [finding.name for finding in target.findings] == ["clock_gettime"]


def test_a_process_that_is_gone_is_blamed():
    with subprocess.Popen([tool("true")]) as child:
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert "zombie" in plan_of(f"/proc/{child.pid}/exe").error
    assert plan_of(f"/proc/{child.pid}/root/bin").error == f"there is no process {child.pid}"


def test_a_file_outside_the_root_is_said_to_be_so(tmp_path):
    outside, root = script(tmp_path / "tool", "/bin/sh"), tmp_path / "root"
    root.mkdir()
    plan = plan_of(outside, root)
    assert plan.error == f"it is not in the root, {root}"
    assert "leave out --root" in plan.remedy
    assert plan_of(tmp_path / "nowhere", root).error == "No such file or directory"
