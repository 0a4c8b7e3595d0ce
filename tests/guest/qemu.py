"""Run a shell script under another kernel, in QEMU's software emulation and without a network."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.guest.debian import CACHE, arm64_root, call, kernel

# The root is the host's, or the arm64 one, read-only under a layer in memory. Only the cache can be written.
INIT = """#!/busybox sh
/busybox mkdir /bin /lower /layer /new && /busybox --install -s /bin
trap 'reboot -f' EXIT
set -e
for module in /modules/*; do insmod $module; done
share() {{ mkdir -p "$2" && mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,$3 $1 "$2"; }}
share root /lower ro,cache=loose
mount -t tmpfs layer /layer && mkdir /layer/upper /layer/work
mount -t overlay -o lowerdir=/lower,upperdir=/layer/upper,workdir=/layer/work overlay /new
for pair in proc:proc sysfs:sys devtmpfs:dev; do
  mkdir -p /new/${{pair#*:}} && mount -t ${{pair%:*}} none /new/${{pair#*:}}
done
share cache /new{cache} rw,cache=mmap
mkdir -p /new/usr/lib/debug && mount -t tmpfs none /new/usr/lib/debug  # libc's takes seconds to read in each trace
mkdir -p /new/tmp && cp /busybox /new/tmp/busybox
exec switch_root /new /bin/sh -c '/bin/sh "$0/script" >"$0/output" 2>&1 </dev/null; echo $? >"$0/status"; sync
exec /tmp/busybox reboot -f' {work}
"""
_MACHINES = {
    "amd64": ["qemu-system-x86_64", "-cpu", "max,la57=off"],
    "arm64": ["qemu-system-aarch64", "-M", "virt", "-cpu", "max,pauth-impdef=on,sve256=on,lpa2=off"],
}
TOOLS = ["qemu-system-x86_64", "qemu-system-aarch64", "busybox", "cpio", "zstd", "apt-get", "dpkg"]


def boot(arch, version, arguments, script, timeout=1800):
    """The script's output. It must succeed."""
    files = kernel(arch, version)
    root = arm64_root() if arch == "arm64" else Path("/")
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="run-") as name:
        work = Path(name)
        (work / "script").write_text(f"export PATH=/usr/bin:/bin:/usr/sbin:/sbin LANG=C.UTF-8; cd /tmp\n{script}")
        shutil.copytree(files / "modules", work / "start/modules")
        shutil.copy(root / "bin/busybox", work / "start/busybox")
        (work / "start/init").write_text(INIT.format(cache=shlex.quote(str(CACHE)), work=shlex.quote(name)))
        (work / "start/init").chmod(0o755)
        listing = call("find", ".", cwd=work / "start")
        (work / "initrd").write_bytes(call("cpio", "-o", "-H", "newc", input=listing, cwd=work / "start"))
        console = "ttyS0" if arch == "amd64" else "ttyAMA0"
        command = [
            *_MACHINES[arch], "-accel", "tcg", "-m", "1536", "-nodefaults", "-nic", "none", "-display", "none",
            "-no-reboot", "-serial", f"file:{work}/console", "-kernel", files / "boot", "-initrd", work / "initrd",
            "-virtfs", f"local,path={root},mount_tag=root,security_model=none,readonly=on,multidevs=remap",
            "-virtfs", f"local,path={CACHE},mount_tag=cache,security_model=none",
            "-append", f"console={console} quiet panic=-1 cryptomgr.notests {arguments}",
        ]  # fmt: skip
        try:
            log = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout
            ).stderr.decode()
        except subprocess.TimeoutExpired:
            log = f"no end within {timeout} s"
        texts = {
            n: (work / n).read_text(errors="replace")
            for n in ("status", "output", "console")
            if os.path.exists(work / n)
        }
    assert texts.get("status") == "0\n", "\n".join(text[-4000:] for text in (log, *texts.values()))
    return texts["output"]
