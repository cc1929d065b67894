"""Text that stands for something else: numbers, dates, and words for a missing value."""
