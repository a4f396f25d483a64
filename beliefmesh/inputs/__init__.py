"""From an experiment to its agents' data and the coordinator's plan."""
