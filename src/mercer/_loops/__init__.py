"""Compiled loops over arrays and numbers. The only importer of Numba."""
