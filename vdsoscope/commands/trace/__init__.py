"""Trace a program: plan the patches, run the native tracer, and report what it saw."""
