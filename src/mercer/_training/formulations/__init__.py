"""Each estimator as a dual problem."""
