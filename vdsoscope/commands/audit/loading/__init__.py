"""Which libraries a program is given, worked out from files alone."""
