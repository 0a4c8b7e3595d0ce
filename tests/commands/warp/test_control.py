"""The control socket."""

import json
import socket
import stat

import pytest

from tests.commands.warp.warping import DATE, started, warp

WAITER = ("sh", "-c", "echo ready; read line")


@pytest.fixture
def path(tmp_path):
    """Longer than a socket's address can be."""
    (tmp_path / ("long" * 30)).mkdir()
    return tmp_path / ("long" * 30) / "socket"


def test_it_changes_the_clock_and_is_removed_at_the_end(path):
    with started("--control", path, "--at", DATE, "--freeze", *WAITER) as child:
        assert stat.filemode(path.stat().st_mode) == "srw-------"
        clock = json.loads(warp("--control", path, "--advance", "1h", "--rate", "0.1", "--json").stdout)
        assert (clock["schema"], clock["now"][:26]) == (1, "2031-07-01T01:00:00.000000")
        assert (clock["rate"], clock["frozen"], clock["offset_ns"] > 0) == (0.1, True, True)
        assert warp("--control", path, "--step", "-1d").stdout.startswith("2031-06-30 01:00:00 UTC, offset +")
        assert (child.communicate("\n"), child.returncode) == (("", ""), 0)
    assert not path.exists()


def test_a_path_in_use_is_refused_and_a_stale_socket_is_replaced(path):
    with started("--control", path, *WAITER):
        assert "in use" in warp("--control", path, "true", status=125).stderr
        warp("--control", path)
    assert "no warp answers" in warp("--control", path, status=125).stderr
    assert path.exists()
    warp("--control", path, "true")
    assert not path.exists()


@pytest.mark.parametrize("is_link", [False, True])
def test_no_other_file_is_replaced(path, is_link):
    path.symlink_to("nowhere") if is_link else path.write_text("mine")
    assert "is not a socket" in warp("--control", path, "true", status=125).stderr
    assert path.is_symlink() if is_link else path.read_text() == "mine"


def test_garbled_and_stalled_clients_harm_nothing(tmp_path):
    path = tmp_path / "socket"
    garbage = [b"\xff\n", b"{}\n", b"[" * 9000, b"[null,0,-5]\n", b"[null,0,0,1e99]\n", b"[" + b"9" * 30 + b"]\n"]
    with started("--control", path, "--at", DATE, *WAITER) as child, socket.socket(socket.AF_UNIX) as stalled:
        stalled.connect(str(path))
        stalled.sendall(b"[")
        for message in garbage:
            with socket.socket(socket.AF_UNIX) as client:
                client.connect(str(path))
                client.sendall(message)
        assert warp("--control", path).stdout.startswith("2031-07-01 00:0")
        assert (child.communicate("\n"), child.returncode) == (("", ""), 0)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--advance", "-1h"], "backwards"),
        (["--freeze", "--thaw"], "contradict"),
        (["--at", "@1", "--step", "1"], "both"),
        (["--advance", "1h", "true"], "already running"),
        (["--offset", "1h"], "no command"),
        (["--seed", "-1", "true"], "out of range"),
    ],
    ids=str,
)
def test_bad_usage(path, words, cause):
    assert cause in warp("--control", path, *words, status=125).stderr
