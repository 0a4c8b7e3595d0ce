"""Where the reading of ELF goes beyond pyelftools, or must keep it within bounds."""

import pytest

from fixtures.elf_writer import Packer, vdso_image
from vdsoscope.image import elf
from vdsoscope.image.elf import Damaged, Elf, Segment
from vdsoscope.image.vdso import Vdso

P = Packer("x86_64")
GNU_HASHED = vdso_image("x86_64", bytes(8), {"first": (0, 4), "second": (4, 4)}, hash_styles=["gnu"])


def with_notes(notes):
    at = P.header_size + P.segment_size
    return Elf(P.header(elf.ET_CORE, 1) + P.segment(elf.PT_NOTE, 0, at, 0, len(notes)) + notes)


def with_gnu_hash_word(index, value):
    at = Elf(GNU_HASHED).tag_offset(elf.DT_GNU_HASH, "") + 4 * index
    return Elf(GNU_HASHED[:at] + P.pack("I", value) + GNU_HASHED[at + 4 :])


@pytest.mark.parametrize("count", [3, 1000])
@pytest.mark.parametrize("machine", ["x86_64", "i386", "s390x", "s390"])
def test_few_segments_and_many_read_alike(machine, count):
    p = Packer(machine)
    rows = [(elf.PT_LOAD, n % 8, 100 + n, 0x10000 + n, 2000 + n) for n in range(count)]
    file = Elf(p.header(elf.ET_CORE, count) + b"".join(p.segment(*row) for row in rows))
    assert file.segments == [Segment(*row, memsz=row[-1]) for row in rows]


def test_names_need_not_be_utf_8():
    vdso = Vdso(GNU_HASHED.replace(b"first", b"f\xffrst").replace(b"so.1", b"so.\xfe"), "test")
    assert [export.name for export in vdso.exports] == ["f\\xffrst", "second"]
    assert vdso.soname == "linux-vdso.so.\\xfe"


def test_notes_with_mixed_padding():
    notes = P.note(b"Linux", 0, b"1234") + bytes(4) + P.note(b"GNU", 5, b"not a property")
    assert list(with_notes(notes).notes()) == [("Linux", 0, b"1234"), ("GNU", 5, b"not a property")]


def test_notes_are_limited(monkeypatch):
    monkeypatch.setattr(elf, "MAX_NOTES", 10)
    assert len(list(with_notes(P.note(b"CORE", 1, b"") * 10).notes())) == 10
    with pytest.raises(Damaged, match="more than 10 notes"):
        list(with_notes(P.note(b"CORE", 1, b"") * 11).notes())


def test_a_gnu_hash_table_without_buckets():
    assert with_gnu_hash_word(0, 0).hashed_symbol_counts() == [1]


def test_a_bad_gnu_hash_table(monkeypatch):
    with pytest.raises(Damaged, match="bytes are missing from the end of DT_GNU_HASH"):
        with_gnu_hash_word(0, 1 << 30).hashed_symbol_counts()
    with pytest.raises(Damaged, match="DT_GNU_HASH cannot be parsed"):
        with_gnu_hash_word(6, 1 << 30).hashed_symbol_counts()  # the bucket leads out of the file
    monkeypatch.setattr(elf, "MAX_HASH_WORDS", 10)
    with pytest.raises(Damaged, match="the limit is 10"):
        with_gnu_hash_word(0, 10).hashed_symbol_counts()
