"""Prove which vDSO calls stay in user space."""
