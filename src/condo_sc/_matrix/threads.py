"""Compiling kernels and spreading them over threads.

Kernels are serial and release the GIL. numba's own parallel loops would abort under dask's threads or in a forked
child, whereas these can be called from anywhere.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import Any, TypeVar

import numba
from numba.core import event
from numba.extending import register_jitable
from threadpoolctl import ThreadpoolController

from .._utils.messages import inform, logger, progress

T = TypeVar("T")
R = TypeVar("R")

OPTIONS: Any = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

_blas_lock, _blas_limit, _blas_users = Lock(), ExitStack(), 0


def kernel(function: Callable[..., R], allocates: bool = False) -> Callable[..., R]:
    """Compile on first use, and keep the result on disk where a folder is writable.

    Unless it `allocates`, a kernel is handed all its arrays. It then counts no references, and compiles much faster.
    """
    options: Any = OPTIONS | {"nogil": True, "_nrt": allocates}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)


def subroutine(function: Callable[..., R]) -> Callable[..., R]:
    """A part of the kernels of its file, which is compiled and kept with them."""
    return register_jitable(**OPTIONS)(function)


class _Announcer(event.Listener):
    """Says, once, why the first call is slow. numba tells it of every function that is not in the cache."""

    said = False

    def on_start(self, started: event.Event) -> None:
        if not self.said and str(started.data["dispatcher"].py_func.__module__).startswith("condo_sc."):
            self.said = True
            watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
            (logger.warning if watched else inform)(
                "Compiling for this kind of matrix, which takes several seconds. Later calls reuse the result."
            )

    def on_end(self, _: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())


def count_threads(n_jobs: int | None) -> int:
    """Read `n_jobs` as scikit-learn does, except that None means every available core."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    import joblib

    return max(1, joblib.cpu_count() + 1 + (n_jobs or -1))


def run(work: Callable[[T], R], tasks: Sequence[T], n_jobs: int | None, label: str) -> list[R]:
    """Do every task, and return the results in the tasks' order."""
    threads = min(count_threads(n_jobs), len(tasks)) if len(tasks) > 1 else 1
    if threads <= 1:
        return list(progress(map(work, tasks), len(tasks), label))
    pool = ThreadPoolExecutor(threads)
    try:
        return list(progress(pool.map(work, tasks), len(tasks), label))
    finally:
        pool.shutdown(cancel_futures=True)


def spans(length: int, step: int) -> list[slice]:
    """Cut ``range(length)`` into slices of at most `step`."""
    step = max(step, 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread while ours fill the cores.

    The limit holds for the whole process, so of calls that overlap, the first sets it and the last lifts it.
    """
    global _blas_users
    with _blas_lock:
        if not _blas_users:
            _blas_limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.close()
