"""Ordinary ELF programs and libraries: their functions, names and imports."""
