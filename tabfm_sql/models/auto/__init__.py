"""`auto`: tries several models on held-out context rows, and blends those that help."""
