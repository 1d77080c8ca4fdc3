"""Decorators that compile functions with numba."""

from collections.abc import Callable
from typing import Any, cast

import numba

from countwise_engine.runtime.kernel_cache import install_cache_locator

# Sums may be reordered, so that loops vectorize; NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
_CALLEE_OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
INLINE_OPTIONS = _CALLEE_OPTIONS | {"forceinline": True}

install_cache_locator()


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` to run without the GIL, and cache the machine code on disk."""
    return cast(Function, numba.njit(nogil=True, cache=True, error_model="numpy", fastmath=_FAST_MATH)(function))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` inline into the kernels that call it, so that their loops still vectorize.

    It can't be called from Python.
    """
    return cast(Function, numba.njit(**INLINE_OPTIONS, _nrt=True)(function))


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `inlined`, but for a long `function`: inlining isn't forced, and it counts no references.

    That makes it faster to compile and to call. It must not allocate, nor return an array or a `Tile`.
    """
    return cast(Function, numba.njit(**_CALLEE_OPTIONS, _nrt=False)(function))
