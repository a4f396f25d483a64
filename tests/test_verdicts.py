import numpy as np
import pytest

from coordinator.verdicts import judge

T = -np.log(0.01)
WORDS = {"s": "supported", "r": "rejected", "?": "undecided", "-": "untested"}


@pytest.mark.parametrize(
    ("factors", "verdicts", "outcome", "leaders"),
    [
        ([T, -T, 0], "sr-", "identified", [0]),
        ([T - 0.01, -T, -99], "?rr", "undecided", [0]),
        ([1, 2 + T, 0], "?s?", "identified", [1]),
        ([3, 2 + T, -99], "?sr", "undecided", [1]),
        ([20, 20 + 1e-10, 9], "sss", "undecided", [0, 1]),
        ([-1, 0, -2], "?-?", "undecided", [0]),
        ([-T, -50, 0], "rr-", "none", []),
        ([0, 0, 0], "---", "undecided", []),
    ],
)
def test_verdicts_follow_the_network_bayes_factor(factors, verdicts, outcome, leaders):
    tested = np.array([[mark != "-" for mark in verdicts]])
    judgement = judge(np.array([factors]) / 4, tested, agents=4, alpha=0.01)
    assert judgement.verdicts[0].tolist() == [WORDS[mark] for mark in verdicts]
    assert judgement.outcome[0] == outcome
    assert np.flatnonzero(judgement.leaders[0]).tolist() == leaders
    assert judgement.best[0] == (leaders[0] if leaders else -1)
