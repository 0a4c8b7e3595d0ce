"""Run a command on another clock."""
