"""Who made a call: rules for the hook's walk of a stack, and names for the frames that it finds."""
