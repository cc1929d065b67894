"""Neural networks that are trained on the context: an MLP, TabNet, SAINT and FT-Transformer."""
