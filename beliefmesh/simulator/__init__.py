"""The whole network in one process. Only the exchange of messages differs from a real run."""
