"""The decorators that compile the package's numerical code with numba.

Under all of them a division by zero gives an infinity or NaN, as in NumPy, and a multiplication may fuse with
an addition. Those that Python can call release the GIL and keep their machine code on disk.
"""

from functools import partial

from numba import njit

_jit = partial(njit, error_model="numpy")
_entry = partial(_jit, cache=True, nogil=True)

kernel = _entry(fastmath={"contract"})
"""The usual choice: arithmetic keeps the order in which it is written."""

inlined = _entry(fastmath={"contract"}, forceinline=True)
"""For a function called from an inner loop, which LLVM vectorises only if it holds no calls."""

reordered = _entry(fastmath={"contract", "reassoc", "arcp", "nsz"})
"""Lets LLVM reorder arithmetic, without which it cannot vectorise a sum."""

# Code on lanes allocates nothing, so it needs no reference counts, which would cost more than its arithmetic.
_LANES = {"fastmath": {"contract", "reassoc"}, "_nrt": False}
_inner = partial(_jit, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_LANES)

lane_kernel = _entry(**_LANES)
"""For a function that allocates nothing and is called from Python."""

lane_routine = _inner()
"""For a function that allocates nothing and is called only from compiled code, so it may take lanes."""

lane_inlined = _inner(forceinline=True)
"""A ``lane_routine`` that is copied into its callers."""
