"""HTML reports of batch results."""
