"""Meta-paths: parsing, traversal and incrementally maintained path counts."""
