"""One contract for every conjugate model, and one for every way to score a column."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from agent.models.episodes import Episodes, chunk_correlation
from scipy import stats
from scipy.signal import lfilter

import beliefmesh
from agent.models.categorical import Categorical
from agent.models.continuous import Bins, Gaussian, Symbols
from beliefmesh.config.experiment import load_experiment
from beliefmesh.inputs.fitting import fit
from beliefmesh.inputs.own_model import load_model
from tests.support import assert_close
from tests.tables.pump import POISSON, frame, judge

FIRST = np.zeros(1, int)


def poisson():
    return load_model(load_experiment(None, {}), POISSON)


def counts(rng, size):
    return rng.poisson(3, size).astype(float)


def next_symbol(symbols):
    """Laplace's rule of succession."""
    return lambda seen, symbol: np.log((np.sum(seen == symbol) + 1) / (len(seen) + symbols))


def next_standard_reading(seen, reading):
    kappa, shape = 1 + len(seen), 1 + len(seen) / 2
    mean = seen.sum() / kappa
    rate = 1 + (np.sum((seen - mean) ** 2) + mean**2) / 2
    return stats.t.logpdf(reading, 2 * shape, mean, np.sqrt(rate / shape * (1 + 1 / kappa)))


def next_count(seen, count):
    rate = 0.1 + len(seen)
    return stats.nbinom.logpmf(count, 1 + seen.sum(), rate / (rate + 1))


def normal(rng, size):
    return rng.normal(300, 7, size)


# Each has a way to draw readings, its constructor, and its textbook predictive density.
CONJUGATE = {
    "categorical": (lambda rng, n: rng.integers(3, size=n), lambda _: Categorical(3), None),
    "symbols": (counts, Symbols, None),
    "bins": (normal, Bins, None),
    "gaussian": (normal, Gaussian, next_standard_reading),
    "poisson": (counts, lambda _: poisson(), next_count),
}


@pytest.mark.parametrize("name", CONJUGATE)
def test_conjugate_contract(name):
    draw, build, predict = CONJUGATE[name]
    rng = np.random.default_rng(1)
    labelled, observed = draw(rng, 30), draw(rng, 12)
    model = pickle.loads(pickle.dumps(build(labelled)))
    evidence, seen = (model.totals(part, FIRST)[0] for part in (labelled, observed))

    assert_close(model.statistics(observed).sum(axis=0), seen)
    assert_close(model.totals(observed, np.array([0, 1, 7])).sum(axis=0), seen)
    assert model.score(evidence, 0 * seen) == model.score(0 * evidence, seen) == 0

    predict = predict or next_symbol(model.symbols)
    before, after = model.series(labelled), model.series(observed)
    bayes_factor = sum(
        predict(np.append(before, after[:k]), x) - predict(after[:k], x)
        for k, x in enumerate(after)
    )
    assert_close(model.score(evidence, seen), bayes_factor)
    assert model.score(np.tile(evidence, (4, 1)), np.tile(seen, (5, 1, 1))).shape == (5, 4)

    truth = model.totals(draw(rng, 5000), FIRST)[0] / 5000
    limit = model.limit(evidence, truth)
    gaps = [abs(model.score(evidence, size * truth) - limit) for size in (1e2, 1e5, 1e8)]
    assert gaps[0] > gaps[1] > gaps[2] and gaps[2] < 1e-4
    assert_close(model.limit(evidence, model.estimate(1e9 * truth)), limit, 1e-5)


# The choice of model, and whether the column holds text.
SCORES = {
    "episodic-gaussian": ("auto", False),
    "episodic-categorical": ("auto", True),
    "gaussian": ("gaussian", False),
    "bins": ("bins", False),
    "categorical": ("categorical", True),
    "Poisson": (poisson, False),
}


def fitted(kind, values, lengths, states):
    choice, text = SCORES[kind]
    episodes = Episodes(np.array(values, float), np.array(lengths), np.array(states), 3)
    return fit(episodes, text, choice if isinstance(choice, str) else choice(), False, False)


def scored(sensor, readings):
    readings = np.array(readings, float)
    sensor.attune(readings, FIRST)
    return sensor.score(sensor.totals(readings, FIRST))[0]


@pytest.mark.parametrize("kind", SCORES)
def test_sensor_contract(kind):
    rng = np.random.default_rng(2)
    sensor = fitted(kind, rng.poisson(np.repeat([2, 9], 300)), [300, 300], [0, 1])
    assert sensor.kind == kind
    readings = rng.poisson(9, 40).astype(float)
    low, high, without_evidence = scores = scored(sensor, readings)
    assert low < np.log(0.01) and high > 0 and without_evidence == 0

    assert (scored(sensor, [np.nan] * 3) == 0).all()
    assert_close(scored(sensor, np.insert(readings, [0, 9, 9, 40], np.nan)), scores)
    batches = sensor.totals(readings, np.array([0, 1, 25])).sum(axis=0, keepdims=True)
    assert_close(sensor.score(batches)[0], scores)
    assert_close(scored(pickle.loads(pickle.dumps(sensor)), readings), scores)

    far = scored(sensor, np.full(40, 1e9))
    assert np.isfinite(far).all() and (far[:2] < 0).all()
    for share in (1e-3, 1e9):  # what a short memory leaves, and a very long recording
        assert np.isfinite(sensor.score(batches * share)).all()


@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize(
    ("values", "lengths", "states"),
    [
        ([4], [1], [0]),
        ([1, 2, 3], [1, 1, 1], [0, 1, 2]),
        ([5] * 20, [10, 10], [0, 1]),
        ([0] * 10 + [3] * 10 + [8] * 10, [10] * 3, [0, 1, 2]),
        ([np.nan] * 10 + [*range(10)], [10, 10], [0, 1]),
    ],
    ids=["one row", "a row each", "constant", "constant by state", "a blank state"],
)
def test_degenerate_evidence_gives_finite_scores(kind, values, lengths, states):
    sensor = fitted(kind, values, lengths, states)
    for readings in ([5], [5] * 30, range(30)):
        assert np.isfinite(scored(sensor, readings)).all()
    assert 0 <= sensor.rho[0] <= 1


def test_rho_is_the_share_of_variance_between_chunks():
    rng = np.random.default_rng(3)
    series = (rng.normal(size=(2000, 1)) + np.sqrt(3) * rng.normal(size=(2000, 20))).ravel()
    chunks = Episodes(series, np.full(2000, 20), np.repeat([0, 1], 1000), 2)
    assert chunk_correlation(series, chunks) == pytest.approx(0.25, abs=0.02)


def recordings(rng, persistence, rows, count=1, sensors=4, apart=3.0):
    """Three states, whose means are `apart` standard deviations from each other."""
    shocks = rng.normal(size=(3, count, rows + 50, sensors)) * np.sqrt(1 - persistence**2)
    noise = lfilter([1], [1, -persistence], shocks, axis=2)[:, :, 50:]
    return {name: noise[place] + apart * place for place, name in enumerate("abc")}


def test_dependent_readings_reject_the_truth_only_if_declared_independent():
    rng = np.random.default_rng(4)
    evidence, test = recordings(rng, 0.9, 400), recordings(rng, 0.9, 2000)
    assert beliefmesh.evaluate(evidence, test, independent=True).false_rejection > 20 * 0.01
    found = beliefmesh.evaluate(evidence, test)
    assert found.false_rejection <= 0.02 and found.accuracy > 0.98 and found.unknown_detected > 0.4


def test_the_correction_changes_little_on_independent_rows():
    rng = np.random.default_rng(5)
    evidence, test = recordings(rng, 0, 150), recordings(rng, 0, 2000)
    default, plain = (beliefmesh.evaluate(evidence, test, independent=x) for x in (False, True))
    assert default.false_rejection <= 0.01
    for figure in ("accuracy", "identified", "unknown_detected"):
        assert getattr(default, figure) == pytest.approx(getattr(plain, figure), abs=0.05)


def test_a_state_with_scarce_evidence_is_not_rejected_for_it():
    rng = np.random.default_rng(6)
    evidence, test = recordings(rng, 0.8, 400, apart=0.5), recordings(rng, 0.8, 2000, apart=0.5)
    evidence["a"] = evidence["a"][:, :6]
    assert beliefmesh.evaluate(evidence, test).states["a"].false_rejection <= 0.02


def test_own_model_gives_its_closed_form():
    result = judge(columns=["knocks"], model=POISSON, independent=True)
    labelled, seen = frame(), frame("today")["knocks"].to_numpy()
    for state, score in zip(result.hypotheses, result.pooled, strict=True):
        before = labelled["knocks"][labelled["state"] == state].to_numpy()
        steps = [
            next_count(np.append(before, seen[:k]), x) - next_count(seen[:k], x)
            for k, x in enumerate(seen)
        ]
        assert_close(score, sum(steps))
    assert np.isfinite(result.limit).all()


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("class Poisson(", "class Other(", "defines no class 'Poisson'"),
        ("(beliefmesh.Model)", "", "subclass of beliefmesh.Model"),
        ("import numpy", "import nunpy", "ModuleNotFoundError"),
        ("def log_marginal", "def marginal", "log_marginal"),
        (" - prior\n", "\n", "must be 0 for no readings"),
        ("return gammaln(", "return np.sum(shape)  # ", "reduce the last axis alone"),
        ("= shape, rate\n", "= shape, (x for x in [])\n", "when pickled"),
        ("readings < 0", "readings < 1", "a count cannot be negative"),
    ],
)
def test_a_faulty_model_is_refused_before_the_run(old, new, complaint):
    source = Path(POISSON.rpartition(":")[0]).read_text()
    Path("mine.py").write_text(source.replace(old, new))
    with pytest.raises(beliefmesh.InputError, match=complaint):
        judge(model="knocks=mine.py:Poisson")
