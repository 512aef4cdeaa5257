"""Kernel values of the training set by sample index. Nothing here knows a label."""
