"""Data and settings in, fitted functions out."""
