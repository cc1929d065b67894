"""The synthetic prior and the training loop behind tabfm-mini."""
