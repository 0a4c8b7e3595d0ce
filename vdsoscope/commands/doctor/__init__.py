"""Is anything slow or odd on this machine, why, and what to do."""
