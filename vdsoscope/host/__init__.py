"""The live machine: its helpers, processes and mappings."""
