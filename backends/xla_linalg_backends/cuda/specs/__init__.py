"""The candidates of each family of routines. A module lists its own in order of preference."""
