"""A vDSO as a file."""
