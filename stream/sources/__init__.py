"""The source protocol, and merging of sources by event time."""
