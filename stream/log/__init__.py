"""The write-ahead log of input that cannot be read twice."""
