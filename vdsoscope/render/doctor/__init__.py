"""The output of `doctor`: its text and metrics."""
