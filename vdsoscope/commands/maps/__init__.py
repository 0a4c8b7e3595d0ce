"""Where a process has its vDSO."""
