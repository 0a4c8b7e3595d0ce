"""Every ABI's descriptor, through the public commands, on the miniature images of fixtures/images."""

import hashlib

import pytest

import vdsoscope
from fixtures.elf_writer import BUILD_ID, MACHINES, VERSION
from fixtures.miniatures import DATA_PAGE, listing_of, miniature
from vdsoscope.arch import ABIS
from vdsoscope.calls import short_name

KINDS = {"syscall": "kernel-entry", "counter": "counter-read", "reads": "vvar-access", "address": "vvar-access"}
ODD_FALLBACKS = {"nothing": (), "any": ("*",), "unknown": None}
ODD_SYSCALLS = {"any": "the caller picks the syscall", "unknown": "unknown syscall"}


@pytest.fixture(params=ABIS)
def made(request):
    return miniature(request.param)


@pytest.fixture
def path(made, tmp_path):
    (tmp_path / "a.so").write_bytes(made.image())
    return tmp_path / "a.so"


@pytest.fixture
def listed(path):
    return {i.address: i for function in vdsoscope.disasm(file=path).functions for i in function.instructions}


def having(made, *words):
    """The lines whose fact starts with one of `words`, each with the rest of its fact."""
    return [(line, line.fact.partition(" ")[2]) for line in made.lines if line.fact.startswith(words)]


def clock_gettime_of(made):
    return next(name for name in made.exports if short_name(name) == "clock_gettime")


@pytest.mark.parametrize("name", sorted({*ABIS, *MACHINES}))
def test_every_abi_has_an_image_with_each_kind_of_fact(name):
    assert name in ABIS
    assert name in MACHINES, "add it to fixtures/elf_writer.py"
    assert listing_of(name).exists(), "write a listing for it in fixtures/images"
    assert {line.fact.partition(" ")[0] for line in miniature(name).lines} >= {"syscall", "counter", "reads", "to"}


def test_identity(made, path):
    _, bits, order, _ = MACHINES[made.abi]
    info = vdsoscope.info(file=path)
    assert (info.abi, info.class_, info.endian) == (made.abi, bits, {"<": "little", ">": "big"}[order])
    assert (info.soname, info.build_id) == ("linux-vdso.so.1", BUILD_ID.hex())
    assert info.sha256 == hashlib.sha256(made.image()).hexdigest()


def test_symbols_and_their_fallbacks(made, path):
    expected = []
    for name, export in made.exports.items():
        names = export.fact.removeprefix("falls back to ")
        expected.append((name, VERSION, export.value, export.size, ODD_FALLBACKS.get(names, (*names.split(" or "),))))
    found = vdsoscope.symbols(file=path).symbols
    assert [(s.name, s.version, s.address, s.size, s.fallbacks) for s in found] == expected


def test_what_runs_is_decoded_and_marked(made, listed):
    running = [line for line in made.lines if line.fact not in ("unreached", "constant")]
    assert [(hex(at), i.bytes, i.kind) for at, i in listed.items() if i.reached] == [
        (hex(line.address), line.raw, KINDS.get(line.fact.partition(" ")[0])) for line in running
    ]


def test_branches_and_calls(made, listed):
    targets = {at: i.target for at, i in listed.items() if i.reached and i.target is not None}
    assert targets == {line.address: made.labels[label] for line, label in having(made, "to ")}


def test_kernel_entries_name_their_syscalls(made, listed):
    for line, names in having(made, "syscall"):
        assert listed[line.address].note.split(";")[0] == f"enters the kernel: {ODD_SYSCALLS.get(names, names)}"


def test_counters(made, path):
    assert set(vdsoscope.disasm(file=path).counters) == {name for _, name in having(made, "counter")}


def test_data_page_accesses(made, listed):
    for line, _ in having(made, "reads", "address"):
        note = listed[line.address].note.split(";")[0].split(":")[0]
        assert note == line.fact.replace("data+", f"[vvar] page {DATA_PAGE} + ")


def test_an_export_is_listed_with_the_internal_code_that_it_calls(made, path):
    internal = [at for label, at in made.labels.items() if not label.startswith(("__", ".L"))]
    listing = vdsoscope.disasm("clock_gettime", file=path)
    assert [(f.address, f.inferred) for f in listing.functions] == [
        (made.labels[clock_gettime_of(made)], False),
        *((at, True) for at in internal),
    ]
    assert listing.data_pages == (f"[vvar] page {DATA_PAGE}",)


def test_where(made, path):
    lines = [line for line, _ in having(made, "syscall", "counter", "reads")]
    places = vdsoscope.where([line.address for line in lines], file=path).places
    for line, place in zip(lines, places, strict=True):
        export = line.function if line.function in made.exports else clock_gettime_of(made)
        assert (place.region, place.offset) == ("code", line.address - made.labels[line.function])
        assert place.exports == (short_name(export),)


def test_diff_blames_the_export_whose_callee_changed(made, path, tmp_path):
    assert vdsoscope.diff(path, path).identical
    (counter, _), *_ = having(made, "counter")
    other = next(line for line in made.lines if len(line.raw) == len(counter.raw) and not line.fact)
    counter.raw = other.raw
    gone, _ = made.exports.popitem()
    (tmp_path / "b.so").write_bytes(made.image())
    found = vdsoscope.diff(path, tmp_path / "b.so")
    assert (found.identical, found.added, found.removed) == (False, (), (gone,))
    assert found.changed == (clock_gettime_of(made),)
