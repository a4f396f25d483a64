"""Where a live run shows itself while it runs: a page with metrics, and an MQTT topic."""
