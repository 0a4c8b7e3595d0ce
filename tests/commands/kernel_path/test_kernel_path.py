import os

import pytest

import vdsoscope
from vdsoscope.commands.kernel_path import ftrace


def test_kernel_path_needs_root(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(vdsoscope.UnavailableError, match="needs root"):
        vdsoscope.kernel_path("write")


def test_both_tracers_text():
    graph = " 0)               |  a() {\n 0)   0.250 us    |    b [mod]();\n 0) + 11.5 us   |  } /* a */\n"
    flat = "p-1 [000] ..... 1.5: a <-entry\np-1 [000] ..... 1.6: b <-a\np-1 [000] ..... 1.7: c <-entry\n"
    assert [(n.name, d, n.ns) for n, d in ftrace.parse_graph(graph)[0].walk()] == [("a", 0, 11500), ("b", 1, 250)]
    assert [(n.name, d) for tree in ftrace.parse_flat(flat) for n, d in tree.walk()] == [("a", 0), ("b", 1), ("c", 0)]
