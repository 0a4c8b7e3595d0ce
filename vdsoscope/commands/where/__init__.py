"""What is at a place in the vDSO, and why a process crashed there."""
