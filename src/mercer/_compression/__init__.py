"""Approximate a fitted model on fewer of its points."""
