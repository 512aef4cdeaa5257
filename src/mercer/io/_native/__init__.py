"""mercer's own model files."""
