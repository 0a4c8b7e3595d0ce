"""Real servers on loopback, each for one test."""

import contextlib
import glob
import http.client
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import tool, wait_for

NOBODY = 65534
NGINX_CONFIGURATION = """
daemon off;
worker_processes 2;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server { listen 127.0.0.1:%d; return 200 $pid; }
}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def children_of(pid):
    return set(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


@contextlib.contextmanager
def nginx(folder):
    """Its master, and its port."""
    program, port = tool("/usr/sbin/nginx"), free_port()
    (prefix := folder / "nginx").mkdir()
    (prefix / "nginx.conf").write_text(NGINX_CONFIGURATION % port)
    with subprocess.Popen([program, "-p", prefix, "-c", "nginx.conf", "-e", "stderr"], process_group=0) as master:
        try:
            wait_for(lambda: len(children_of(master.pid)) == 2)
            yield master, port
        finally:
            os.killpg(master.pid, signal.SIGKILL)


def worker_that_serves(port):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", "/")
        return int(connection.getresponse().read())


@contextlib.contextmanager
def postgresql():
    """Its postmaster, and a pgbench command for it that lacks only the options."""
    programs = max(glob.glob("/usr/lib/postgresql/*/bin/postgres"), default=None) or pytest.skip("needs PostgreSQL")
    programs, port = Path(programs).parent, str(free_port())
    # It refuses to run as root, and pytest's folders are private.
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    options = {**user, "cwd": "/", "env": {"LC_ALL": "C"}, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory(dir="/tmp") as data:
        if user:
            shutil.chown(data, NOBODY, NOBODY)
        subprocess.run([programs / "initdb", "-N", "-A", "trust", "-U", "tester", data], check=True, **options)
        command = [programs / "postgres", "-D", data, "-F", "-k", data, "-h", "127.0.0.1", "-p", port]
        where = ["-h", "127.0.0.1", "-p", port, "-U", "tester"]
        with subprocess.Popen(command, **options) as postmaster:
            try:
                wait_for(lambda: subprocess.run([programs / "pg_isready", "-q", *where]).returncode == 0)
                yield postmaster, [programs / "pgbench", *where, "postgres"]
            finally:
                postmaster.send_signal(signal.SIGQUIT)
