"""Each machine as a dual problem."""
