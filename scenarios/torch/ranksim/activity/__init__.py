"""What each rank does, noted for the checks. events.py lists it, and observer.py connects it."""
