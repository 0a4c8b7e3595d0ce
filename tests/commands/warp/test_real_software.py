"""What people use warp for."""

import contextlib
import glob
import os
import shutil
import socket
import subprocess
import tempfile
import time

import pytest

from tests.commands.warp.warping import DATE, SLACK, warp
from tests.support import COMMAND, output_of, tool, wait_for

pytestmark = pytest.mark.slow


def test_openssl_sees_a_certificate_expire(tmp_path):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 30"
    output_of("openssl", *request.split(), "-keyout", "key.pem", "-out", "cert.pem", cwd=tmp_path)
    verify = ["openssl", "verify", "-CAfile", "cert.pem", "cert.pem"]
    assert warp("--offset", "+29d", *verify, cwd=tmp_path).stdout == "cert.pem: OK\n"
    assert "has expired" in warp("--offset", "+31d", *verify, cwd=tmp_path, status=2).stderr
    assert "not yet valid" in warp("--offset", "-1h", *verify, cwd=tmp_path, status=2).stderr


@contextlib.contextmanager
def serving(*arguments):
    with subprocess.Popen([*COMMAND, "warp", *map(str, arguments)], stdout=subprocess.DEVNULL) as server:
        try:
            yield
        finally:
            server.terminate()
    assert server.returncode == 0


def test_redis_expires_a_key_and_ends_a_blocking_read(tmp_path):
    path = tmp_path / "socket"
    server = [tool("redis-server"), "--port", 0, "--unixsocket", path, "--save", "", "--dir", tmp_path]
    with serving("--at", DATE, "--rate", 200, *server), socket.socket(socket.AF_UNIX) as client:
        wait_for(lambda: client.connect_ex(str(path)) == 0)
        start = time.monotonic()
        client.sendall(b"SET key 1 EX 100\r\nEXISTS key\r\nBLPOP nothing 101\r\nEXISTS key\r\n")
        with client.makefile("rb") as replies:
            assert [replies.readline().strip() for _ in range(4)] == [b"+OK", b":1", b"*-1", b":0"]
        assert 0.5 <= time.monotonic() - start < SLACK


def test_postgresql_has_the_date_and_sleeps_at_the_rate():
    folders = glob.glob("/usr/lib/postgresql/*/bin") or pytest.skip("needs postgresql")
    as_user = [tool("setpriv"), "--reuid=nobody", "--regid=nogroup", "--clear-groups"] * (os.geteuid() == 0)
    with tempfile.TemporaryDirectory() as data:
        if as_user:
            shutil.chown(data, "nobody")
        output_of("env", *as_user, f"{folders[0]}/initdb", "--no-sync", "-U", "test", data, cwd=data)
        client = [f"{folders[0]}/psql", "-h", data, "-U", "test", "-At", "postgres", "-c"]
        with serving("--at", DATE, "--rate", 5, *as_user, f"{folders[0]}/postgres", "-D", data, "-k", data, "-h", ""):
            wait_for(lambda: subprocess.run([*client, ""], capture_output=True).returncode == 0)
            start = time.monotonic()
            query = "select extract(year from now()), pg_sleep(15), clock_timestamp() - now() >= '15 s'"
            assert output_of(*client, query) == "2031||t\n"
            assert 3 <= time.monotonic() - start < 15


def test_cpythons_own_tests_of_time_pass_under_a_shift(tmp_path):
    """Its tests of threads, selectors, signals and asyncio take minutes, and some fail on a busy machine."""
    suite = ["/usr/bin/python3", "-m", "test", "test_time", "test_sched", "test_select", "test_queue"]
    assert "SUCCESS" in warp("--offset", "+10y", *suite, cwd=tmp_path).stdout
