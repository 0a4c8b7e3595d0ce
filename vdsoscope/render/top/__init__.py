"""The output of `top`: its text, live table and metrics, and the file that they go to."""
