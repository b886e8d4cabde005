"""An engine on a directory: commits, checkpoints and recovery."""
