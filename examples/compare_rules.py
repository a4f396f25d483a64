"""Compares four update rules with one of its own, in rules.png."""

import numpy as np

import beliefmesh


class Median(beliefmesh.Update):
    """Adds its own score, and then takes the median of the log-beliefs that it hears."""

    def start(self, shape):
        self.logs = np.zeros(shape)

    def send(self, score, targets):
        logs = self.logs + score
        return logs - logs.mean(axis=0)

    def receive(self, messages, weights, senders):
        self.logs = np.median(messages, axis=0)

    def belief(self):
        return self.logs


if __name__ == "__main__":
    rules = {name: name for name in ("push-sum", "log-linear", "linear", "min")}
    rules["median"] = Median
    world = {"agents": 10, "graph": "ring", "rule": "dogmatic", "rounds": 60, "trials": 500}
    results = {name: beliefmesh.simulate(update=rule, **world) for name, rule in rules.items()}
    beliefmesh.plot_curves(results, "rules.png")
