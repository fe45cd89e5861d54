"""Control of BLAS threads."""

from contextlib import AbstractContextManager
from functools import cache

import scipy.linalg  # noqa: F401 (loads SciPy's own BLAS, so that it is found)
from threadpoolctl import ThreadpoolController


def one_blas_thread() -> AbstractContextManager:
    """Small products are slower on several threads, and their rounding depends on the count."""
    return _controller().limit(limits=1, user_api="blas")


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()
