"""The engine's state, settings, windows and checkpoints."""
