"""What a rank shows the judge: its steps, records and updates."""
