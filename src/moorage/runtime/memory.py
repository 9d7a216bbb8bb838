"""Giving memory back to the system."""

import gc
from contextlib import suppress


def give_back(*, collects: bool) -> None:
    """Returns freed memory to the system, after a collection of garbage if it `collects`.

    An idle process would keep its cycles, which are collected only as more is allocated, and glibc its heap.
    """
    if collects:
        gc.collect()
    with suppress(ImportError, OSError):  # other C libraries have no such call
        import _ctypes  # `ctypes` itself would take much of what this frees

        _ctypes.call_function(_ctypes.dlsym(_ctypes.dlopen(None), "malloc_trim"), (0,))  # type: ignore[arg-type]
