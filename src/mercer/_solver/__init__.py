"""The dual problem and its solver, which know no kernel and no label."""
