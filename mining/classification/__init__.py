"""Semi-supervised node classification, on a stream and on snapshots."""
