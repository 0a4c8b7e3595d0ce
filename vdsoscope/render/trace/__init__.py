"""The output of `trace`: its table, closing lines, metrics and HTML page."""
