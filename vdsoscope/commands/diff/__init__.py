"""What differs between two vDSOs."""
