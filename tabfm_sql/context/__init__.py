"""Which context rows are used: pools, their partitions, and the choice of the support."""
