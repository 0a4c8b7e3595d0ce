"""What a hook's machine code must hold to, whichever compiler has made it."""

import functools
import re

import capstone
from elftools.elf.elffile import ELFFile

HOOK_STACK_SIZE = 2048
LARGEST_FRAME = 368  # struct hook_frame on aarch64
TIMESTAMPS_SHARE = 450  # for the vDSO's clock_gettime, and the anchor of its fallback
_MODES = {
    "x86_64": (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
    "i386": (capstone.CS_ARCH_X86, capstone.CS_MODE_32),
    "aarch64": (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
}
# The trampoline saves no vector or floating-point register, and Go reads x28 in a signal handler.
_KEPT_REGISTER = re.compile(r"\b([xyz]?mm\d+|st|[vqdshb]\d+|[xw]28)\b")
_TAKES_ROOM = re.compile(r"(?:sub [er]?sp, (?:sp, )?#?|st\w+ .*\[sp, #-)(\w+)(?:\]!)?$")
_GIVES_ROOM = re.compile(r"(?:add [er]?sp, (?:sp, )?#?|ld\w+ .*\[sp\], #)(\w+)$")
_BRANCH = re.compile(r"j\w+|b|b\.\w+|[ct]bn?z")


class HookCode:
    """The C part: all that enter_hook() can reach, but for the function that is left out."""

    def __init__(self, file, abi, left_out=None):
        elf = ELFFile(file)
        text = elf.get_section_by_name(".text")
        self._code, self._start = text.data(), text["sh_addr"]
        self._decoder = capstone.Cs(*_MODES[abi])
        self._word = {"x86_64": 8, "i386": 4, "aarch64": 0}[abi]  # that a call or a push takes
        self._deepest = functools.cache(self._walk)
        self.instructions = set()
        symbols = elf.get_section_by_name(".symtab")
        self._left_out = symbols.get_symbol_by_name(left_out)[0]["st_value"] if left_out else None
        (entry,) = symbols.get_symbol_by_name("enter_hook")
        self.stack_use = self._deepest(entry["st_value"])

    def _growth(self, text):
        if taken := _TAKES_ROOM.match(text):
            return int(taken[1], 0)
        if given := _GIVES_ROOM.match(text):
            return -int(given[1], 0)
        return self._word * (text.startswith("push") - text.startswith("pop "))

    def _walk(self, function):
        """The most stack that a call of it takes, but for the vDSO's own code."""
        deepest, seen, ahead = 0, set(), [(function, self._word)]
        while ahead:
            address, depth = ahead.pop()
            if address in seen or address == self._left_out:
                continue
            seen.add(address)
            offset = address - self._start
            assert 0 <= offset < len(self._code), "it leaves its own code"
            ((_, size, name, operands),) = self._decoder.disasm_lite(self._code[offset : offset + 15], address, 1)
            self.instructions.add(f"{name} {operands}")
            depth += self._growth(f"{name} {operands}")
            deepest = max(deepest, depth)
            target = re.search(r"(?:^|#)(0x\w+)$", operands)
            if name in ("call", "bl") and target and int(target[1], 0) == address + size:
                depth += self._word  # i386 asks where it is
            elif name in ("call", "bl") and target:
                deepest = max(deepest, depth + self._deepest(int(target[1], 0)))
            elif _BRANCH.fullmatch(name) and target:
                ahead.append((int(target[1], 0), depth))
            if name not in ("ret", "jmp", "b", "br", "ud2", "brk"):
                ahead.append((address + size, depth))
        return deepest


def assert_promises_kept(file, abi):
    code = HookCode(file, abi)
    assert len(code.instructions) > 1000
    assert not [text for text in code.instructions if _KEPT_REGISTER.search(text)]
    assert not [text for text in code.instructions if text.startswith("rdtsc")]
    tracing = HookCode(file, abi, left_out="enter_warp").instructions
    assert len(tracing) > 1000
    assert not [text for text in tracing if re.match(r"syscall|sysenter|int 0x80|svc", text)]
    assert 200 < code.stack_use <= HOOK_STACK_SIZE - LARGEST_FRAME - TIMESTAMPS_SHARE
