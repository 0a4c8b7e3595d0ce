"""Log or count a program's hidden calls. The engine runs the program, and these modules add up and word its facts."""
