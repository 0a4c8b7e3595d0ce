"""Ordinary ELF programs and libraries: their functions, names, imports and code."""
