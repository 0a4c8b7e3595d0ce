"""Every released flag is still accepted, in each spelling, and takes a value only if it did.

test_output.py runs command lines with their arguments, repeated flags and values.
"""

import pytest

from tests.release.kept import each_entry
from tests.release.removals import Removals
from tests.support import run


def spellings(release, command, flags, switches):
    options = [flag for flag in flags if flag["kind"] != "argument"]
    names = [name for flag in options if (flag["kind"] == "switch") == switches for name in flag["names"]]
    removed = Removals(release.name)
    return [name for name in names if f"{command or 'vdsoscope'} {name}" not in removed]


def check_parsed(*words):
    """The whole line is parsed before the help is shown, and nothing runs."""
    assert run(*words).stdout.startswith("Usage: vdsoscope"), words


@each_entry("flags.json", where=lambda release, name, entry: name)
def test_options_with_a_value(release, name, entry):
    # An option that no longer took a value would leave this one to be refused.
    words = [word for option in spellings(release, name, entry, switches=False) for word in (option, "--no-such-flag")]
    check_parsed(name, *words, "-h")


@each_entry("flags.json", where=lambda release, name, entry: name)
def test_switches(release, name, entry):
    # A switch that now took a value would swallow --help.
    for switch in spellings(release, name, entry, switches=True):
        check_parsed(name, switch, "--help")


@each_entry("flags.json", where=lambda release, name, entry: not name)
def test_the_flags_of_vdsoscope_itself(release, name, entry):
    listed = run("--help").stdout.split()
    assert [switch for switch in spellings(release, name, entry, switches=True) if switch not in listed] == []
    assert run("--version").stdout.startswith("vdsoscope ")


def test_an_unknown_flag_is_refused_even_beside_help():
    """The tests above rest on this."""
    with pytest.raises(AssertionError, match="No such option"):
        check_parsed("info", "--no-such-flag", "--help")
