"""Tables: their files, their cells, and their preprocessing."""
