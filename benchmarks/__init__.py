"""Speed targets, as ratios measured side by side."""
