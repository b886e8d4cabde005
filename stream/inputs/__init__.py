"""Files, pipes and Python objects as input."""
