"""The calibrated inquiry: thresholds from held-out sums, verdicts by window, and the timeline."""
