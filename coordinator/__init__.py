"""What is public: graph schedules, membership, windows, the check against theory, verdicts."""
