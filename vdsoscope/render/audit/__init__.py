"""The texts of `audit`, for a machine, programs, folders and seccomp profiles."""
