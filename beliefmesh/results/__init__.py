"""What a run gives, as plain data."""
