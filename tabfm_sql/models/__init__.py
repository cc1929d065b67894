"""Models, behind one small interface: fit a context, predict a batch."""
