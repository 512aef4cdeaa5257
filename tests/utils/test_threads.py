import threading

import joblib
import pytest
import scipy.linalg  # noqa: F401 - loads BLAS
import threadpoolctl

from mercer._utils.threads import Threads, threads_for


def blas_threads():
    return [i["num_threads"] for i in threadpoolctl.threadpool_info() if i["user_api"] == "blas"]


def pool_size():
    with threads_for(None) as threads:
        return threads.count


@pytest.mark.parametrize("count", [1, 2, 7])
def test_nested_maps_keep_their_order(count):
    with Threads(count) as threads:
        table = threads.map(lambda i: threads.map(lambda j: i * j, range(20)), range(30), limit=3)
    assert table == [[i * j for j in range(20)] for i in range(30)]
    assert not [thread for thread in threading.enumerate() if thread.name == "mercer"]


def test_a_workers_error_reaches_the_caller():
    both = threading.Barrier(2)

    def task(_):
        both.wait(30)
        if threading.current_thread().name == "mercer":
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError), Threads(2) as threads:
        threads.map(task, range(2))


needs_blas_limit = pytest.mark.skipif(not blas_threads(), reason="Apple's BLAS has no limit to set")


@needs_blas_limit
def test_blas_is_restored_after_calls_that_overlap():
    pool_size()
    before = blas_threads()
    first, second = threads_for(None), threads_for(None)
    assert first.__enter__().count == second.__enter__().count
    first.__exit__(None, None, None)
    assert set(blas_threads()) == {1}
    second.__exit__(None, None, None)
    assert blas_threads() == before


@needs_blas_limit
def test_the_limit_of_threadpoolctl_is_kept():
    pool_size()
    with threadpoolctl.threadpool_limits(1):
        assert pool_size() == 1


def test_the_limit_of_joblib_is_kept():
    def in_worker():  # nested, so that it travels by value
        with threads_for(None) as threads:
            return threads.count

    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)([joblib.delayed(in_worker)()]) == [1]
