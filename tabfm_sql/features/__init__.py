"""Arrow columns and labels to arrays, and back. Every statistic comes from the context."""
