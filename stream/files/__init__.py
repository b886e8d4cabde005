"""Recognition, reading and replay of input files."""
