"""Sort the words of a command line into addresses, a core and logs, and read a log."""

import os
import re
from typing import NamedTuple

from vdsoscope.calls import FUNCTIONS, short_name
from vdsoscope.errors import InputError
from vdsoscope.image import compression, elf
from vdsoscope.image.files import MINIDUMP, minidump_error
from vdsoscope.listing.addresses import HEX
from vdsoscope.opening import decode, input_name, read_start

MAX_TEXT = 256 << 20  # two million lines of perf script
_LIKE_A_PATH = re.compile(r"[\w.-]*/[\w./-]*|core(\.[\w.-]+)?|[\w.-]+\.(core|log|txt)")


class Inputs(NamedTuple):
    addresses: list[str]
    logs: list[str]  # paths, or "-"
    file: str | None


def _is_image(start: bytes) -> bool:
    return start.startswith(elf.MAGIC) or bool(compression.format_at(start, 0))


def _is_path(word: str) -> bool:
    if re.fullmatch(HEX, word) or short_name(word) in FUNCTIONS:
        return False
    return os.path.exists(word) or _LIKE_A_PATH.fullmatch(word) is not None


def sort_words(words: list[str], file: str | None) -> Inputs:
    addresses, logs = [], []
    for word in words:
        if word != "-" and not _is_path(word):
            addresses.append(word)
        elif word == "-" or not os.path.isfile(word) or not _is_image(read_start(word, 64)):
            logs.append(word)
        elif file is None:
            file = word
        else:
            raise InputError(f"{file} and {word} each name a vDSO", "Give one core or image at a time.")
    if file == "-" and "-" in logs:
        raise InputError("standard input cannot hold both the image and the addresses", "Put one of them in a file.")
    return Inputs(addresses, logs, file)


def read_log(path: str) -> list[str]:
    name, raw = input_name(path), read_start(path, MAX_TEXT + 1)
    if raw.startswith(MINIDUMP):
        raise minidump_error(name)
    if _is_image(raw[:64]) or raw.startswith(b"PERFILE"):
        raise InputError(f"{name} is not text", "Give a core file with --file. Convert perf.data with 'perf script'.")
    if len(raw) > MAX_TEXT:
        raise InputError(f"{name} is larger than {MAX_TEXT >> 20} MiB, which is the limit", "Filter it with grep.")
    return decode(raw).splitlines()
