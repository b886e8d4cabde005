"""The event schema, validation and batches."""
