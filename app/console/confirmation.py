"""The confirmation that a destructive command needs."""

import sys

import typer


def confirm_destruction(summary: str | list[str], yes: bool) -> None:
    """Print `summary`, which states what will be destroyed. Raise `HinstreamError` unless `yes` or the user agrees."""
    from ...state import HinstreamError, UsageError
    from .output import print_message

    print_message(*[summary] if isinstance(summary, str) else summary)
    if yes:
        return
    if not sys.stdin.isatty():
        raise UsageError("nothing was changed; give --yes to confirm")
    if not typer.confirm("Continue?", default=False, err=True):
        raise HinstreamError("nothing was changed")
