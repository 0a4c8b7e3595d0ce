"""What a seccomp filter fails to block, and what it breaks when the vDSO falls back to a syscall."""
