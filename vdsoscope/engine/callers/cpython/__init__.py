"""Frames of CPython: which builds can be read and how, and the names and lines of their code."""
