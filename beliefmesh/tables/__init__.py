"""Users' tables: reading them, turning their columns into agents, and evaluating those."""
