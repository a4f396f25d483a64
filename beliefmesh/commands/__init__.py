"""One module per command: `add(commands)` declares it. Heavy imports wait until it runs."""
