"""The output of `bench`: its text and plot."""
