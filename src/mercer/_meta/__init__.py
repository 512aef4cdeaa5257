"""Estimators that wrap another: conformal prediction, and several outputs."""
