"""The long-running worker: a Faust app around a pipeline that runs on its own thread."""
