"""What each instruction is for, worked out from where its values come from. For x86 and aarch64."""
