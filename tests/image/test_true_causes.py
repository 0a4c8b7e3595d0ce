"""An odd file is read if it can be, and is otherwise refused for what is wrong with it."""

import pytest

import vdsoscope
from fixtures.elf_writer import core_file, vdso_image

IMAGE = vdso_image("x86_64", b"\xc3", {"__vdso_time": (0, 1)})


def core_with(pages):
    start, offset, end = core_file("x86_64", pages)
    return start.ljust(offset, b"\0") + end


def test_a_vdso_that_is_typed_as_a_program_is_read(tmp_path):
    (tmp_path / "odd.so").write_bytes(IMAGE[:16] + b"\2" + IMAGE[17:])
    found = vdsoscope.info(file=tmp_path / "odd.so")
    assert found.soname == "linux-vdso.so.1"
    assert "ET_EXEC" in vdsoscope.to_text(found)


@pytest.mark.parametrize("command", [vdsoscope.info, vdsoscope.where])
@pytest.mark.parametrize(
    ("content", "said"),
    [
        pytest.param(core_with(bytes(8192)), "blank pages", id="blank core"),
        pytest.param(core_with(b"\xcc" * 8192), "something else", id="replaced"),
        pytest.param(core_with(IMAGE[:1024]), "only a part", id="part"),
        pytest.param(bytes(8192), "is blank", id="blank dump"),
        pytest.param(b"MDMP\x93\xa7" + bytes(100), "minidump_stackwalk", id="minidump"),
    ],
)
def test_the_error_names_the_cause(tmp_path, command, content, said):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(vdsoscope.InputError, match=said) as error:
        command(file=tmp_path / "file")
    assert "again" not in error.value.remedy
