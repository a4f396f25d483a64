"""The local scores: how well each hypothesis's evidence fits the observations."""
