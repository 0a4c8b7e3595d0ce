"""Each way into, or around, the kernel, made ready to be run in a loop."""
