"""What the kernel publishes for the vDSO."""
