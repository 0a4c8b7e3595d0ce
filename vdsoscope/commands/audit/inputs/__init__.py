"""From the paths or the process that the user names to the files that are read."""
