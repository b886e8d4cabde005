"""The worker's HTTP server: queries, event ingestion, the live feed, metrics and the dashboard."""
