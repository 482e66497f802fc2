"""Worlds that a Python program asks for: `ranksim.run`, and the pytest plugin."""
