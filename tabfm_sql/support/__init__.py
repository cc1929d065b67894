"""Which context rows are used."""
