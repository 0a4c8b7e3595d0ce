"""Why a file is not audited, and what to do about it."""

import errno
import re
import struct
import zipfile

from vdsoscope import shortages
from vdsoscope.image import compression, elf
from vdsoscope.image.elf import Buffer, Damaged
from vdsoscope.opening import decode
from vdsoscope.programs.roots import MOST_LINKS

ABIS = ("x86_64", "i386", "aarch64")
UNPACK_IMAGE = (
    "Unpack its files, as with 'docker export $(docker create IMAGE) | tar -xC DIR', and run "
    "'vdsoscope audit --root DIR /'."
)
PATH_MAX = 4096
_START = 4096
_ERRORS = {
    errno.ELOOP: f"it leads through more than {MOST_LINKS} links, which is the limit",
    errno.ENAMETOOLONG: f"its path is longer than {PATH_MAX:,} bytes, or a name in it than 255, which is the limit",
}
_REMEDIES = {
    errno.ENOENT: "Check the path, and where its links lead.",
    errno.ENOTDIR: "Check the path, and where its links lead.",
    errno.EACCES: "Run as a user who may read it, or with sudo.",
    errno.EPERM: "Run as a user who may read it, or with sudo.",
    errno.ELOOP: "Look for a loop with 'namei PATH'.",
    errno.ENAMETOOLONG: "Move or bind-mount it to a shorter path.",
}
_TAR = re.compile(rb".{257}ustar", re.DOTALL)
_IMAGE_MEMBER = re.compile(rb"(\./)?(blobs/|oci-layout\0|(index|manifest)\.json\0|repositories\0|[0-9a-f]{64}[/.])")
_SHARED_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_UP_TO_CLR_DIRECTORY = struct.Struct("<I112xI")
_PROFILE = re.compile(r"defaultAction|SCMP_ACT_|kind\W+SeccompProfile")


def _unpack(command: str) -> str:
    return f"Unpack it with '{command}', and audit that folder."


_AUDIT_JAVA = "Audit the java that runs it, or the running process with --pid."
# By how the file starts. The first that matches is taken.
_FORMATS = (
    (rb"!<arch>\ndebian-binary", "a Debian package", _unpack("dpkg-deb -x FILE DIR")),
    (rb"!<(arch|thin)>\n", "a static library or another ar archive", "Audit a program that is linked with it."),
    (rb"\xed\xab\xee\xdb", "an RPM package", _unpack("rpm2cpio FILE | cpio -idD DIR")),
    (rb"PK\x03\x04.{26}META-INF/", "a Java archive", f"{_AUDIT_JAVA} For native libraries in it, unzip it first."),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive", _unpack("unzip FILE -d DIR")),
    (rb"hsqs", "a squashfs image", _unpack("unsquashfs -d DIR FILE")),
    (rb"07070[127]", "a cpio archive", _unpack("cpio -idD DIR < FILE")),
    (rb"7z\xbc\xaf\x27\x1c", "a 7z archive", _unpack("7z x -oDIR FILE")),
    (rb"QFI\xfb|.{1080}\x53\xef", "a disk image", "Mount it, and run 'vdsoscope audit --root DIR /'."),
    # A universal Mach-O file has the same magic, and then a small count where a class has its version.
    (rb"\xca\xfe\xba\xbe..\0[\x2d-\xff]", "a Java class", _AUDIT_JAVA),
    (
        rb"[\xce\xcf]\xfa\xed\xfe|\xfe\xed\xfa[\xce\xcf]|\xca\xfe\xba[\xbe\xbf]",
        "a Mach-O file, for macOS",
        "Audit its Linux build.",
    ),
    (rb"\0asm", "a WebAssembly module", "Audit the runtime that runs it, such as wasmtime or node."),
    (rb".{514}HdrS|.{56}ARM\x64", "a Linux kernel", "For the vDSO in it, run 'vdsoscope info FILE'."),
)
_ANY_FORMAT = re.compile(b"|".join((_TAR.pattern, *(pattern for pattern, _, _ in _FORMATS))), re.DOTALL)
_COMPRESSED_TAR = re.compile(r"\.(tar\.\w+|t[gx]z|tbz2?|tzst|apk)$|/[0-9a-f]{64}$")


class Refusal(Damaged):
    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.remedy = remedy


class NotAProgram(Refusal):
    """Worth a word only if the user named it."""


class HoldsCode(NotAProgram):
    """An archive, or code for another runtime or system. In a folder, the audit says that it passed over it."""


def explain(error: Exception) -> str:
    if isinstance(error, OSError):
        return _ERRORS.get(error.errno or 0) or error.strerror or str(error)
    return str(error)


def remedy_for(error: Exception) -> str | None:
    if isinstance(error, Refusal):
        return error.remedy
    if isinstance(error, OSError):
        return shortages.remedy_for(error, _REMEDIES.get(error.errno or 0, "Check the file and what it is stored on."))
    return None


def check_not_packed(data: Buffer) -> None:
    if data[8:11] in (b"AI\x01", b"AI\x02"):
        raise Refusal("it is an AppImage, whose programs are packed", _unpack("./FILE --appimage-extract"))


def check_not_managed(data: Buffer) -> None:
    """For a PE file. The 15th directory of its optional header is that of the .NET runtime."""
    optional_header = int.from_bytes(data[60:64], "little") + 24
    is_64_bit = data[optional_header : optional_header + 2] == b"\x0b\x02"
    count_at = optional_header + (108 if is_64_bit else 92)
    directories = data[count_at : count_at + _UP_TO_CLR_DIRECTORY.size]
    if len(directories) == _UP_TO_CLR_DIRECTORY.size:
        count, clr_address = _UP_TO_CLR_DIRECTORY.unpack(directories)
        if count >= 15 and clr_address:
            raise Refusal(
                "it is a .NET assembly, whose managed code is not read",
                "Audit the running process with --pid, or the runtime's libraries, such as libcoreclr.so.",
            )


def check_no_library_inside(real: str) -> None:
    """For a zip archive. A jar or a wheel can bring native code, which its runtime unpacks and loads."""
    try:
        with zipfile.ZipFile(real) as archive:
            library = next(filter(_SHARED_LIBRARY.search, archive.namelist()), None)
    except (zipfile.BadZipFile, NotImplementedError):  # then no runtime gets a library out of it
        return
    if library:
        raise Refusal(f"it is an archive with native code in it, such as {library}", _unpack("unzip FILE -d DIR"))


def check_elf(data: Buffer) -> None:
    """Refuse an ELF file that is not a program or a library that audit reads."""
    file = elf.Elf(data)
    if file.type == elf.ET_CORE:
        raise NotAProgram("it is a core file", "Audit the program that dumped it, which 'file FILE' names.")
    if file.type == elf.ET_REL:
        raise NotAProgram("it is an object file or a kernel module", "Audit a program or a library that is linked.")
    if file.type not in (elf.ET_EXEC, elf.ET_DYN):
        raise NotAProgram("it is an ELF file, but not a program or a library", "Give a program or a library.")
    code = [section for section in file.sections if section.flags & elf.SHF_EXECINSTR]
    if code and all(section.type == elf.SHT_NOBITS for section in code):
        raise NotAProgram("it is a debug file, which holds no code", "Audit the program that it belongs to.")
    if file.abi not in ABIS:
        raise Refusal(
            f"audit reads {', '.join(ABIS)} programs, and this is for {file.abi or file.header.e_machine}",
            "Audit a build of it for one of those.",
        )


def _unpacked_start(data: Buffer) -> bytes:
    start = b""
    try:
        for piece in compression.pieces(data):
            start += piece
            if len(start) >= _START:
                break
    except Damaged:  # it is called compressed all the same
        pass
    return start[:_START]


def may_hold_code(data: Buffer, name: str) -> bool:
    """A quick look, which unpacks nothing. A tree has thousands of compressed manual pages."""
    return bool(_ANY_FORMAT.match(data[:_START]) or _COMPRESSED_TAR.search(name))


def identify(data: Buffer) -> NotAProgram:
    """What a file is that is neither ELF, PE nor a script."""
    packing = compression.format_at(data, 0)
    start = _unpacked_start(data) if packing else data[:_START]
    if _TAR.match(start):
        if _IMAGE_MEMBER.match(start):
            return HoldsCode("it is a container image, as 'docker save' writes it", UNPACK_IMAGE)
        return HoldsCode(
            "it is a tar archive",
            "Unpack it with 'tar -xf FILE -C DIR', and audit that folder, with --root DIR if it is a whole system.",
        )
    if packing:
        return NotAProgram(f"it is compressed with {packing}", "Decompress it, and audit what comes out.")
    for pattern, what, remedy in _FORMATS:
        if re.match(pattern, start, re.DOTALL):
            return HoldsCode(f"it is {what}", remedy)
    if _PROFILE.search(decode(start)):
        return NotAProgram("it looks like a seccomp profile", "Run 'vdsoscope audit --seccomp FILE'.")
    if not start:
        return NotAProgram("it is empty", "Give a whole program, library or script.")
    return NotAProgram(
        "it is not an ELF or PE file, or a script that starts with #!",
        "Give a program or a library. For source code, audit its interpreter, or the running process with --pid.",
    )
