"""What a string in a manifest may hold: a profile's text, or bytes in base64, a data URL or gzip."""

import base64
import binascii
import gzip
import io
import re
import urllib.parse
import zlib

from vdsoscope.opening import MAX_DOCUMENT

_BASE64 = re.compile(r"[A-Za-z0-9+/\r\n]{16,}={0,2}\s*")
_DATA_URL = re.compile(r"data:([^,]{0,200}),")
_GZIP_MAGIC = b"\x1f\x8b\x08"
_SIGNS_OF_A_PROFILE = [
    re.compile("SCMP_ACT_"),
    re.compile(r"""defaultAction\\*["']?\s*:""", re.IGNORECASE),
    re.compile(r"""syscalls\\*["']?\s*:""", re.IGNORECASE),
]
_SIGNS_OF_OTHER_FORMATS = re.compile(r"""(mismatch|filter)_action\\*"\s*:|^[ \t]*+SystemCallFilter=""", re.MULTILINE)
_NAME_OF_A_PROFILE = re.compile(r"\.(json|policy|service|socket|mount|swap)$")
_PLACEHOLDER = re.compile(r"\s*(\{[{%]|<%|\$[{(])")


class CannotUnpack(Exception):
    """The text is a clause that says why."""


def seems_to_hold_profile(text: str) -> bool:
    """One sign is not enough: prose may name an action, and a firewall has a defaultAction too."""
    signs = sum(bool(sign.search(text)) for sign in _SIGNS_OF_A_PROFILE)
    return signs >= 2 or bool(_SIGNS_OF_OTHER_FORMATS.search(text))


def stands_in_for_profile(text: str, key: str) -> bool:
    """Whether a template is yet to fill in a file that may be a profile."""
    return bool(_NAME_OF_A_PROFILE.search(key) and _PLACEHOLDER.match(text))


def decoded(text: str) -> bytes | None:
    """The bytes that the text stands for, if it is base64 or a data URL."""
    if url := _DATA_URL.match(text):
        raw = urllib.parse.unquote_to_bytes(text[url.end() :].encode(errors="replace"))
        if not url[1].endswith(";base64"):
            return raw
        text = raw.decode("latin-1")
    try:
        return base64.b64decode(text.strip()) if _BASE64.fullmatch(text) else None
    except binascii.Error:
        return None


def decompressed(raw: bytes) -> bytes:
    if not raw.startswith(_GZIP_MAGIC):
        return raw
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(MAX_DOCUMENT + 1)
    except (OSError, EOFError, zlib.error):
        raise CannotUnpack("its gzip data is damaged") from None
    if len(content) > MAX_DOCUMENT:
        raise CannotUnpack(f"it unpacks to more than {MAX_DOCUMENT >> 20} MiB, which is the limit")
    return content
