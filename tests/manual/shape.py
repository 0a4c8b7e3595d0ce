"""Whether the output that a page shows is a part of the real one, but for what differs between runs and machines."""

import re

CUT = re.compile(r"^ *\.\.\.\n", re.M)
VARYING = [
    (r"^\w{3} \w{3} +\d+ [\d:]+ \w+ \d{4}$", "DATE"),
    (r"^ *\d+x?  [^\d\s].*%.*  [\d,]+\s+\S.*", "PROCESS"),  # a row of top: any other may be busier than ours
    (r"^[ >]+[0-9a-f]{3,}  [a-z].*(\n {20,}\S.*)?", "INSTRUCTION"),
    (r"(?<= )/[\w./-]+/", "FOLDER/"),
    (r"\brdtscp?\b", "COUNTER"),
    (r"^(Nothing to gain|Little to gain|Worth reducing):", "VERDICT"),
    (r"\b(0x[0-9a-f]+|[0-9a-f]{40,})\b", "0"),
    (r"[<~]?\d([\d,.]*\d)?([kM]\b| million)?", "0"),
]


def shape_of(text):
    for pattern, stand_in in VARYING:
        text = re.sub(pattern, stand_in, text, flags=re.M)
    return re.sub(r"(INSTRUCTION |PROCESS )\1+", r"\1", " ".join(text.split()) + " ").strip()


def is_shown_truly(shown, real):
    parts = [re.escape(shape_of(part)) for part in CUT.split(shown)]
    return re.fullmatch(".*".join(parts), shape_of(real)) is not None
