"""The scikit-learn face: parameters, validation, warnings and fitted attributes."""
