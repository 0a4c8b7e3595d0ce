"""What each way into, or around, the kernel costs, and what it runs there."""
