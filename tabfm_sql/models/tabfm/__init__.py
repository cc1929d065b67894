"""TabFM: its checkpoints, its network and the ensemble around it."""
