"""What a rank does to its script, and notes of it, on a rung of the ladder."""
