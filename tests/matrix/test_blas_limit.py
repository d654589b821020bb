from threadpoolctl import threadpool_info, threadpool_limits

from condo_sc._matrix.threads import serial_blas


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_overlapping_calls_keep_the_limit_until_the_last_one_ends():
    with threadpool_limits(2, user_api="blas"):
        before = blas_threads()
        first, second = serial_blas(), serial_blas()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        during = blas_threads()
        second.__exit__(None, None, None)
        assert blas_threads() == before
        assert all(threads == 1 for threads in during)
