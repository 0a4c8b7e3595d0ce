"""The cache gives back only what this user has stored, and no fault in it can stop a run."""

import os
import resource
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import in_own_mount_namespace
from vdsoscope.engine import cache

KEY, CONTENT = b"\x01\x02", b"a plan " * 100
NOBODY = 65534
STORE_AND_LOAD = "from vdsoscope.engine import cache; cache.store(b'k', bytes(range(256))); print(cache.load(b'k'))"

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give files to another user")


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_CACHE_HOME")
    return home


@pytest.fixture
def folder(home):
    return home / ".cache" / "vdsoscope"


@pytest.fixture
def stored(folder):
    cache.store(KEY, CONTENT)
    assert cache.load(KEY) == CONTENT
    (path,) = folder.iterdir()
    return path


def test_what_is_stored_is_private_whatever_the_umask(folder):
    earlier = os.umask(0)
    try:
        cache.store(KEY, CONTENT)
    finally:
        os.umask(earlier)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder.parent, folder, *folder.iterdir())]
    assert modes == [0o700, 0o700, 0o600]
    assert cache.load(KEY) == CONTENT
    assert cache.load(b"another key") is None


def test_looking_creates_nothing(home):
    assert cache.load(KEY) is None
    assert list(home.iterdir()) == []


def test_xdg_cache_home_comes_first_unless_it_is_relative(home, folder, monkeypatch):
    monkeypatch.chdir(home)
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "absolute"))
    cache.store(KEY, CONTENT)
    assert os.listdir(home) == ["absolute"]
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    cache.store(KEY, CONTENT)
    assert sorted(os.listdir(home)) == [".cache", "absolute"]


@pytest.mark.parametrize("value", [None, "", ".", "{}/missing", "/dev/null"])
def test_without_a_home_nothing_is_written(home, monkeypatch, value):
    monkeypatch.chdir(home)
    monkeypatch.delenv("HOME")
    if value is not None:
        monkeypatch.setenv("HOME", value.format(home))
    cache.store(KEY, CONTENT)
    assert cache.load(KEY) is None
    assert list(home.iterdir()) == []


def test_the_cache_home_may_be_a_link_of_the_users_own(home, tmp_path):
    (tmp_path / "big disk").mkdir()
    (home / ".cache").symlink_to(tmp_path / "big disk")
    cache.store(KEY, CONTENT)
    assert cache.load(KEY) == CONTENT


def test_a_truncated_or_damaged_file_never_gives_other_bytes(stored):
    whole = stored.read_bytes()
    for at in range(len(whole)):
        stored.write_bytes(whole[:at])
        assert cache.load(KEY) is None
        stored.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert cache.load(KEY) in (None, CONTENT)  # gzip's header has bytes that mean nothing
    cache.store(KEY, CONTENT)
    assert cache.load(KEY) == CONTENT


@pytest.mark.parametrize("mode", [0o620, 0o602, 0o644])
def test_a_file_that_is_open_to_others_is_not_read(stored, mode):
    stored.chmod(mode)
    assert cache.load(KEY) is None


@pytest.mark.parametrize("mode", [0o770, 0o1777, 0o755])
def test_a_folder_that_is_open_to_others_is_not_used(stored, folder, mode):
    folder.chmod(mode)
    cache.store(b"new", CONTENT)
    assert cache.load(KEY) is None
    assert list(folder.iterdir()) == [stored]


def test_a_link_in_the_place_of_the_file_is_not_followed(stored, home):
    target = stored.rename(home / "elsewhere")
    before = target.read_bytes()
    stored.symlink_to(target)
    assert cache.load(KEY) is None
    cache.store(KEY, b"new")
    assert target.read_bytes() == before


def test_a_link_in_the_place_of_the_folder_is_not_followed(stored, folder, home):
    target = folder.rename(home / "elsewhere")
    folder.symlink_to(target)
    cache.store(b"new", CONTENT)
    assert cache.load(KEY) is None
    assert os.listdir(target) == [stored.name]


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_only_a_regular_file_is_read(stored, folder, make):
    stored.unlink()
    make(stored, 0o700)
    assert cache.load(KEY) is None
    cache.store(KEY, CONTENT)
    assert list(folder.iterdir()) == [stored]


@needs_root
@pytest.mark.parametrize("is_folder", [False, True])
def test_what_another_user_owns_is_not_read(stored, folder, is_folder):
    os.chown(folder if is_folder else stored, NOBODY, NOBODY)
    assert cache.load(KEY) is None


@needs_root
@pytest.mark.parametrize("cache_owner", [None, NOBODY, 0])
@pytest.mark.parametrize("way", ["HOME", "XDG_CACHE_HOME", "a link"])
def test_root_writes_nothing_into_another_users_home(home, tmp_path, monkeypatch, cache_owner, way):
    os.chown(home, NOBODY, NOBODY)
    if cache_owner is not None:
        (home / ".cache").mkdir()
        os.chown(home / ".cache", cache_owner, cache_owner)
    if way == "XDG_CACHE_HOME":
        monkeypatch.setenv("XDG_CACHE_HOME", str(home / ".cache"))
    if way == "a link":
        (tmp_path / "link").symlink_to(home / ".cache")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "link"))
    before = list(home.rglob("*"))
    cache.store(KEY, CONTENT)
    assert list(home.rglob("*")) == before


@needs_root
def test_root_follows_no_link_out_of_another_users_home(home, tmp_path):
    (tmp_path / "of root").mkdir()
    (home / ".cache").symlink_to(tmp_path / "of root")
    os.chown(home, NOBODY, NOBODY)
    cache.store(KEY, CONTENT)
    assert os.listdir(tmp_path / "of root") == []


@pytest.mark.parametrize(
    "mounting",
    ["mount -t tmpfs -o ro none {0}", "mount -t tmpfs -o size=4k none {0} && head -c 4096 /dev/zero > {0}/filler"],
    ids=["read-only", "full"],
)
def test_a_disk_that_takes_no_file_is_no_error(home, mounting):
    command = [*in_own_mount_namespace(mounting.format(home)), sys.executable, "-c", STORE_AND_LOAD]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "None\n", "")


def test_a_write_that_fails_half_way_leaves_no_file(folder):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    command = [sys.executable, "-B", "-c", STORE_AND_LOAD]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit_files)
    assert (done.returncode, done.stdout, done.stderr) == (0, "None\n", "")
    assert list(folder.iterdir()) == []


def test_a_reader_sees_a_whole_file_while_others_write(stored, folder):
    versions = [os.urandom(20_000) for _ in range(4)]

    def write_and_read(content):
        cache.store(KEY, content)
        return cache.load(KEY)

    with ThreadPoolExecutor(len(versions)) as pool:
        assert set(pool.map(write_and_read, versions * 25)) <= set(versions)
    assert list(folder.iterdir()) == [stored]


def test_the_oldest_files_make_room_and_only_ours(stored, folder):
    abandoned, foreign = folder / f"{stored.name}.0123abcd", folder / "notes.txt"
    for path in (stored, abandoned, foreign):
        path.touch()
        os.utime(path, (1, 1))
    keys = [bytes([number]) for number in range(cache.MOST_FILES)]
    for key in keys:
        cache.store(key, CONTENT)
    assert [cache.load(key) for key in keys] == [CONTENT] * cache.MOST_FILES
    assert [path.exists() for path in (stored, abandoned, foreign)] == [False, False, True]


def test_a_huge_file_is_not_stored(home):
    cache.store(KEY, os.urandom(cache.MOST_BYTES))
    assert list(home.iterdir()) == []
