"""From a table to the input of an estimator."""
