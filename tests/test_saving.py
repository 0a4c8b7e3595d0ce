"""A file that is replaced stays the file that it was: its owner, its rights, its links and its attributes."""

import errno
import os
import stat
import struct
import subprocess

import pytest

import vdsoscope
from tests.support import run, tool, without_privilege

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give a file away")
WRITERS = {
    "dump": lambda path: ["dump", "--force", "-o", path],
    "metrics": lambda path: ["trace", "--format", "prometheus", "-o", path, "true"],
    "count": lambda path: ["trace", "-c", "-o", path, "true"],
}
each_writer = pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)


@pytest.fixture
def earlier(tmp_path):
    (tmp_path / "file").write_bytes(b"earlier")
    return tmp_path / "file"


def set_attribute(path, name, value):
    try:
        os.setxattr(path, name, value)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        pytest.skip("needs a file system with ACLs and extended attributes")


def acl_that_lets_nobody_read():
    """As the kernel stores it: a version, then a tag, the rights and an id for each entry."""
    owner, user, group, mask, others, no_id = 0x01, 0x02, 0x04, 0x10, 0x20, 0xFFFFFFFF
    entries = [(owner, 6, no_id), (user, 4, NOBODY), (group, 0, no_id), (mask, 4, no_id), (others, 0, no_id)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)


def in_own_mounts(setup):
    """A command prefix that first runs `setup`, in a mount namespace of its own."""
    prefix = [tool("unshare"), "--mount", "sh", "-c", f'{setup} && exec "$@"', "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make pid and mount namespaces")
    return prefix


@needs_root
@pytest.mark.mostly_slow
@each_writer
def test_the_owner_the_group_and_the_mode_stay(earlier, writer):
    os.chown(earlier, 1, NOBODY)
    earlier.chmod(0o640)
    run(*writer(earlier))
    after = earlier.stat()
    assert (after.st_uid, after.st_gid, stat.S_IMODE(after.st_mode)) == (1, NOBODY, 0o640)
    assert earlier.read_bytes() != b"earlier"


@needs_root
def test_the_owner_stays_where_only_the_content_is_ours_to_change(earlier):
    os.chown(earlier, NOBODY, NOBODY)
    earlier.chmod(0o666)
    run(*WRITERS["dump"](earlier), under=without_privilege())
    assert (earlier.stat().st_uid, earlier.read_bytes()) == (NOBODY, vdsoscope.dump().data)
    assert os.listdir(earlier.parent) == ["file"]


@pytest.mark.parametrize(
    ("name", "value"),
    [("user.origin", b"ci"), ("system.posix_acl_access", acl_that_lets_nobody_read())],
    ids=["user", "acl"],
)
def test_attributes_stay(earlier, name, value):
    set_attribute(earlier, name, value)
    vdsoscope.dump(earlier, force=True)
    assert os.getxattr(earlier, name) == value


def test_a_file_gains_no_reader_from_its_folders_default_acl(earlier):
    set_attribute(earlier.parent, "system.posix_acl_default", acl_that_lets_nobody_read())
    vdsoscope.dump(earlier, force=True)
    assert "system.posix_acl_access" not in os.listxattr(earlier)


def test_links_stay(earlier, tmp_path):
    os.link(earlier, tmp_path / "hard")
    (tmp_path / "soft").symlink_to("file")
    (tmp_path / "dangling").symlink_to("target")
    for name in ("soft", "dangling"):
        image = vdsoscope.dump(tmp_path / name, force=True).data
        assert (tmp_path / name).is_symlink()
    assert [(tmp_path / name).read_bytes() for name in ("file", "hard", "target")] == [image] * 3


def test_a_reader_keeps_the_whole_of_the_earlier_content(earlier):
    with open(earlier, "rb") as reader:
        vdsoscope.dump(earlier, force=True)
        assert reader.read() == b"earlier"


@pytest.mark.mostly_slow
@each_writer
@pytest.mark.parametrize("target", ["file", "missing"])
def test_a_link_that_the_kernel_does_not_follow_is_not_followed(earlier, tmp_path, writer, target):
    """nosymfollow refuses at the same point as fs.protected_symlinks, which is a setting of the whole machine."""
    (shared := tmp_path / "shared").mkdir()
    prefix = in_own_mounts(f"mount -t tmpfs -o nosymfollow none {shared} && ln -s ../{target} {shared}/link")
    done = run(*writer(shared / "link"), under=prefix, status=None)
    assert (done.returncode in (2, 125), "cannot write" in done.stderr) == (True, True)
    assert (earlier.read_bytes(), sorted(os.listdir(tmp_path))) == (b"earlier", ["file", "shared"])


def test_a_file_that_is_a_mount_point_is_written(earlier, tmp_path):
    """As with `docker run -v file:file`."""
    (tmp_path / "inside").touch()
    run(*WRITERS["dump"](tmp_path / "inside"), under=in_own_mounts(f"mount --bind {earlier} {tmp_path}/inside"))
    assert earlier.read_bytes() == vdsoscope.dump().data


@pytest.mark.mostly_slow
@pytest.mark.parametrize("size", [7, 100_000], ids=["shorter", "longer"])
@pytest.mark.parametrize("writer", [WRITERS["dump"], WRITERS["count"]], ids=["dump", "count"])
def test_a_file_that_is_written_in_place_is_kept_if_there_is_no_room(earlier, tmp_path, writer, size):
    earlier.write_bytes(b"x" * size)
    os.link(earlier, tmp_path / "hard")
    done = run(*writer(earlier), under=[tool("prlimit"), "--fsize=20"], status=None)
    assert "File too large" in done.stderr
    assert earlier.read_bytes() == b"x" * size
