"""Train a model whose dual problem has a variable for every row."""
