"""Array-backed containers with immutable views."""
