"""Real runs: placing agent processes, and conducting the coordinator beside them."""
