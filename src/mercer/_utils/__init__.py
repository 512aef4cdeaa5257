"""Plumbing that knows nothing of kernels."""
