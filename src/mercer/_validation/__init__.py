"""Cross-validation, and the scores, thresholds and searches that rest on it."""
