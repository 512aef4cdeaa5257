"""What the cells of a column hold: numbers, dates, labels or text."""
