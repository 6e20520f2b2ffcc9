"""The decorators of our Numba kernels, which are compiled on first use, kept on disk, and run without the GIL."""

from numba import njit

kernel = njit(cache=True, nogil=True)
loose_kernel = njit(cache=True, nogil=True, fastmath={"reassoc", "contract", "nsz"})  # may add in any order, for SIMD
