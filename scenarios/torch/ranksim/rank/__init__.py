"""The side of a rank's own process: its link to the bus, its start and its end."""
