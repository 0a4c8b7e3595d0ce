"""What one call runs in the kernel."""
