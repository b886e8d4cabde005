"""BiANE. Only `model` imports JAX and only `positives` imports usearch, so the rest loads without the extra."""
