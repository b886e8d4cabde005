"""Feed records, the sink protocol and the file sink."""
