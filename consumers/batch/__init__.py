"""The stored results of batch algorithms, and the settings and run log of jobs."""
