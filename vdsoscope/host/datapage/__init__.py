"""The kernel's data page, [vvar]: find its layout, and prove it by recomputing the time."""
