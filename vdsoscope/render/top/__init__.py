"""The output of `top`: its text, live table and metrics."""
