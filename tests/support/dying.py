import os
import signal


def kill_process_once(flag_path, function, indexed_task):
    """Kill the process that is the first to receive task 0. Child processes import this module."""
    index, task = indexed_task
    if index == 0 and not flag_path.exists():
        flag_path.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return function(task)
