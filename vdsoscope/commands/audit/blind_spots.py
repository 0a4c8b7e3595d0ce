"""Code that a program can run, but that is in none of the files which were read."""

from collections.abc import Iterator

from vdsoscope.programs.program import Program
from vdsoscope.programs.sites import Site
from vdsoscope.programs.static_libc import StaticLibc

_FUNCTIONS = {
    "dlopen": "dlopen dlmopen",
    "nss": "getpwnam getpwnam_r getpwuid getpwuid_r getgrnam getgrnam_r getgrgid getgrgid_r getgrouplist "
    "initgroups getaddrinfo gethostbyname gethostbyname_r",
    "exec": "execve execv execvp execvpe execl execlp execle execveat fexecve posix_spawn posix_spawnp system popen",
}
_GENERATES_CODE = ("Java", "Node.js")


def reaches(program: Program, libc: StaticLibc | None, sites: list[Site]) -> frozenset[str]:
    found = {way for way, names in _FUNCTIONS.items() if not program.imports.keys().isdisjoint(names.split())}
    if program.go:
        if program.go.named("syscall.forkExec") or program.go.named("syscall.Exec"):
            found.add("exec")
    elif any(site.name in ("execve", "execveat") for site in sites) or (libc and libc.has_exec):
        found.add("exec")
    return frozenset(found)


def describe(
    own: frozenset[str], of_libraries: frozenset[str], engine: str | None, has_nss: bool, is_running: bool
) -> Iterator[str]:
    """One sentence, since they often come together. A process has shown what it loaded and generated."""
    unread = []
    if not is_running:
        if "dlopen" in own:
            unread.append("libraries that it opens with dlopen")
        elif "dlopen" in of_libraries:
            unread.append("plugins that its libraries open with dlopen")
        if "nss" in own and has_nss:
            unread.append("its NSS modules")
        if engine in _GENERATES_CODE:
            unread.append(f"code that {engine} generates")
    if "exec" in own:
        unread.append("programs that it starts")
    if unread:
        yield f"it can also run code that this audit could not read: {'; '.join(unread)}"
