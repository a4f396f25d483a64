"""The real state machines under seeded faults, with simulated time and no sockets."""
