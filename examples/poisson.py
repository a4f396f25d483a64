"""A model of your own: counts of events, with a Gamma prior on their rate.

beliefmesh run --evidence examples/sensors/labelled.csv --label state \
    --observations examples/sensors/today.csv --model knocks=examples/poisson.py:Poisson
"""

import numpy as np
from scipy.special import gammaln, xlogy

import beliefmesh


class Poisson(beliefmesh.Model):
    """Statistics are (n, Σx). The factor Π 1/x! cancels in every score, so it is left out."""

    def __init__(self, shape=1.0, rate=0.1):
        self.shape, self.rate = shape, rate

    def statistics(self, readings):
        if (readings < 0).any():
            raise ValueError("a count cannot be negative")
        return np.column_stack([np.ones(len(readings)), readings])

    def log_marginal(self, statistics):
        shape, rate = self.shape + statistics[..., 1], self.rate + statistics[..., 0]
        prior = gammaln(self.shape) - self.shape * np.log(self.rate)
        return gammaln(shape) - shape * np.log(rate) - prior

    # The rest is optional. It lets a run with --independent report Theorem 1's limit.

    def limit(self, evidence, truth):
        mean = truth[..., 1]
        log_likelihood = xlogy(evidence[..., 1], mean) - evidence[..., 0] * mean
        return log_likelihood - self.log_marginal(evidence)

    def estimate(self, observed):
        mean = (self.shape + observed[..., 1]) / (self.rate + observed[..., 0])
        return np.stack([np.ones_like(mean), mean], axis=-1)
