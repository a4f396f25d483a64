"""What is private to an agent: its evidence, model and observations, and its state machine."""
