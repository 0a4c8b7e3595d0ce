"""What each way into, or around, the kernel costs."""
