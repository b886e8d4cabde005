"""Migrations of saved model trees. `state/storage/migrations.py` migrates the archive that contains them."""

from typing import Any

import numpy as np

MODEL_VERSION, VERSION_KEY = 2, "version"


def migrate_model(tree: dict[str, Any]) -> dict[str, Any]:
    """Return `tree` with the fields of `MODEL_VERSION`, if it is older. The trees of 0.1.0 have no version."""
    if VERSION_KEY in tree:
        return tree
    tree = {VERSION_KEY: MODEL_VERSION, **tree}
    if isinstance(tree.get("links"), dict):
        tree["links"] = {"calibration": {"shift": 0.0, "knots": np.empty(0), "slopes": np.empty(0)}, **tree["links"]}
    if "embedding" in tree:
        tree["embedding"] = {name: {"contexts": None, **embedding} for name, embedding in tree["embedding"].items()}
    return tree
