"""From bytes to what they mean: parsing, control flow and listings."""
