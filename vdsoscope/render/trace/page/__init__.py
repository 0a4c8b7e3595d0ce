"""A count as one page that needs no network."""
