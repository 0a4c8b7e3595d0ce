"""From bytes to what they mean: parsing and control flow."""
