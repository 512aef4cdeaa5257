"""LIBSVM's files, and the layout of a model that scikit-learn shares with it."""
