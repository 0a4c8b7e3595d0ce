"""What an image exports."""
