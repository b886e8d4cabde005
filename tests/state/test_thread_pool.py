import threading

from hinstream.state.compute.thread_pool import THREAD_COUNT, run_in_parallel


def test_nested_calls_do_not_deadlock_when_pool_is_full():
    barrier = threading.Barrier(THREAD_COUNT + 1, timeout=30)

    def run_outer_task():
        barrier.wait()
        return sum(run_in_parallel([lambda: 1, lambda: 2, lambda: 3]))

    assert run_in_parallel([run_outer_task] * (THREAD_COUNT + 1)) == [6] * (THREAD_COUNT + 1)
