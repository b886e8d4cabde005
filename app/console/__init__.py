"""Command-line options, output and confirmations."""
