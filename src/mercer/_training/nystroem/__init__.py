"""Training on a fixed number of points, for the Nystroem estimators."""
