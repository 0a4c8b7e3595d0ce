"""The output of `disasm`: a listing, the path of one call, and a graph in DOT."""
