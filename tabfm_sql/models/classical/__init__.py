"""Models that are trained on the context: boosted trees, and a linear model."""
