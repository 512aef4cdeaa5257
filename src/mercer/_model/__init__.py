"""The fitted functions, and the rules that turn their values into predictions."""
