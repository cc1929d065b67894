"""Rows, labels and predictions as plain values, and the ways to split and score them."""
