"""Which rows to hold out together, so that a score on them holds on new rows."""
