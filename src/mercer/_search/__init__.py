"""Cross-validated search over C, epsilon and a kernel's parameters."""
