"""What strace will miss."""
