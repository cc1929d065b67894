"""A small network that learns to give what a slower model gives."""
