"""An image's code, annotated."""
