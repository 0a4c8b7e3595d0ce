"""Whether the lines of a log are about a given image, as far as their own evidence shows."""

import collections
import re
from collections.abc import Collection

from vdsoscope.commands.where.frames import OWN_NAME, Frame
from vdsoscope.errors import InputError
from vdsoscope.image.vdso import PAGE, Vdso
from vdsoscope.listing.addresses import process_base

_X86_64_USER_END = 1 << 47
_OTHER_KERNEL = "Use --file with a vDSO dump, kernel image or core file from the machine that wrote the log."


class Mismatch(InputError):
    """A line is about another image. The message says how that is known."""


def _widths(frames: Collection[Frame]) -> dict[str, set[int]]:
    """By module. A list of modules often tells the width that a frame does not."""
    widths: dict[str, set[int]] = collections.defaultdict(set)
    for frame in frames:
        widths[frame.module].update([frame.bits] if frame.bits else [])
    return widths


def is_all_32_bit(frames: Collection[Frame]) -> bool:
    return bool(frames) and all(bits == {32} for bits in _widths(frames).values())


class Evidence:
    def __init__(self, vdso: Vdso, frames: Collection[Frame], other_architecture: str | None) -> None:
        """`frames` are all that the log has, since one that contradicts the image casts doubt on the others."""
        self.vdso, self._other_architecture = vdso, other_architecture
        self._starts = {e.name: vdso.arch.code_address(e.address) - vdso.base for e in vdso.functions}
        self._bits = {module: min(bits) for module, bits in _widths(frames).items() if len(bits) == 1}
        alike = [frame for frame in frames if not self._other_abi(frame)]
        self._doubt = next(filter(None, map(self._other_build, alike)), None)
        named = [frame for frame in alike if frame.build_id]
        self._other_id = None if any(map(self._has_this_id, named)) else next(filter(None, map(self._id, named)), None)

    def check(self, frame: Frame) -> None:
        """Raises Mismatch. Without evidence either way, a line is taken to be about the image."""
        if reason := self._other_abi(frame):
            remedy = f"This vDSO is {self.vdso.abi}. Choose another with --abi, or with --file for another machine."
            raise Mismatch(f"the line is from another vDSO: {reason}", remedy)
        if self._other_architecture and not self._has_this_id(frame):
            reason = f"the text names the architecture {self._other_architecture}, and this image is {self.vdso.abi}"
            raise Mismatch(f"the line is from another vDSO: {reason}", _OTHER_KERNEL)
        reason = self._other_build(frame) or self._other_id
        if not reason and self._doubt and not self._is_borne_out(frame):
            reason = f"elsewhere in the text, {self._doubt}"
        if reason:
            raise Mismatch(f"the line is from another kernel's vDSO: {reason}", _OTHER_KERNEL)

    def _other_abi(self, frame: Frame) -> str | None:
        vdso, base = self.vdso, process_base(self.vdso)
        absolute = frame.address or frame.base or 0
        if (base is not None and 0 <= absolute - base < len(vdso.data)) or (absolute and vdso.holds(absolute)):
            return None
        if "x32" in frame.module and vdso.abi != "x32":
            return "it comes from an x32 program"
        if (bits := frame.bits or self._bits.get(frame.module)) and bits != vdso.elf.bits:
            return f"it comes from a {bits}-bit program"
        if (frame.module, vdso.soname) == ("linux-vdso.so.1", "linux-gate.so.1"):
            return f"it names {frame.module}, but this vDSO is {vdso.soname}"
        if vdso.abi == "x86_64" and absolute >= _X86_64_USER_END:
            return f"no x86-64 process has its vDSO at {absolute:#x}"
        return None

    def _has_this_id(self, frame: Frame) -> bool:
        return bool(frame.build_id and (self.vdso.build_id or "").startswith(frame.build_id))

    def _id(self, frame: Frame) -> str | None:
        if frame.build_id and self.vdso.build_id and not self._has_this_id(frame):
            return f"the build id is {frame.build_id}, and this image's is {self.vdso.build_id}"
        return None

    def _other_build(self, frame: Frame) -> str | None:
        return None if self._has_this_id(frame) else self._id(frame) or self._symbol(frame)

    def _symbol(self, frame: Frame) -> str | None:
        name = frame.symbol or ""
        if (start := self._starts.get(name)) is None:
            # Any other name may be an internal one, from a debug file.
            return f"this image does not export {name}" if re.fullmatch(OWN_NAME, name) else None
        end = min((each for each in self._starts.values() if each > start), default=self.vdso.loaded)
        if frame.displacement is None:
            if frame.offset is None or start <= frame.offset < end:
                return None
            return f"{frame.offset:#x} is said to be in {name}, which starts at {start:#x} in this image"
        here, text = start + frame.displacement, f"{name}+{frame.displacement:#x}"
        if frame.offset not in (None, here):
            return f"{text} is said to be at {frame.offset:#x}, and in this image it is at {here:#x}"
        if frame.address is not None and (frame.address - here) % PAGE:
            return f"{text} is said to be at {frame.address:#x}, and in this image its offset is {here:#x}"
        # A return address may lie just past its function's end.
        return f"{text} is past the end of that function in this image" if here > end else None

    def _is_borne_out(self, frame: Frame) -> bool:
        """For a frame that does not contradict the image."""
        has_number = frame.offset is not None or frame.address is not None
        return self._has_this_id(frame) or (
            has_number and frame.displacement is not None and frame.symbol in self._starts
        )
