"""A folder a command: its function and its result types. Only doctor and audit build on the others."""
