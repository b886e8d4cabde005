"""Sample streams, and their replay into a worker."""
