"""Which image this is."""
