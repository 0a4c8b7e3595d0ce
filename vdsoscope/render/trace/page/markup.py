"""HTML that is built from text. Whatever is not Markup already is escaped, so a program's names stay text."""

import html
import re

from vdsoscope.render.trace.shortening import cut

LONGEST_TEXT = 4000


class Markup(str):
    pass


def legible(text: str) -> str:
    """With controls, direction marks and bad bytes spelt out, and of bounded length."""
    return cut(text, LONGEST_TEXT)


def joined(*parts: str) -> Markup:
    return Markup("".join(part if isinstance(part, Markup) else html.escape(legible(part)) for part in parts))


def breakable(name: str) -> Markup:
    """A name or a path that a narrow window breaks between its words, not inside one or before a suffix like .py."""
    parts = re.split(r"(?<=\w[._/])(?=[^\W\d_]{4})|(?<=::)", legible(name))
    return Markup("<wbr>".join(map(joined, parts)))


def tag(name: str, /, *content: str, **attributes: str | bool) -> Markup:
    """In an attribute's name _ stands for -, and is dropped at the end, as in class_."""
    opening = name
    for key, value in attributes.items():
        if value:
            opening += " " + key.rstrip("_").replace("_", "-") + ("" if value is True else f'="{joined(value)}"')
    return Markup(f"<{opening}>{joined(*content)}</{name}>")
