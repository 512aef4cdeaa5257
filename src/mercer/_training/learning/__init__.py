"""Learn a kernel from a table, by a Gaussian process's marginal likelihood."""
