"""The searches, and how they choose the points of their grids."""
