"""Prints the tables in docs/case-study.md. It needs scikit-learn, for the comparison.

python examples/measure.py [SET ...] [--scarce states|sensors] [--model MODEL] [--window ROWS]
"""

import argparse

import numpy as np
from public_data import SENSOR_SETS, Recordings
from sklearn.naive_bayes import GaussianNB

import beliefmesh

FEWEST_ROWS, MOST_ROWS = 5, 200
FIGURES = {
    "true state rejected": "false_rejection",
    "withheld state flagged": "unknown_detected",
    "withheld state misnamed": "unknown_misidentified",
    "true state named": "identified",
    "wrong state named": "misidentified",
    "best sensor": "best_sensor_accuracy",
    "surrogate rule": "surrogate_accuracy",
    "accuracy": "accuracy",
}


def naive_bayes(evidence: Recordings, test: Recordings, window: int) -> float:
    """GaussianNB's class-balanced accuracy, with equal priors, on the windows of `evaluate`.

    It takes no blanks, so evidence that has some is fitted sensor by sensor, and the fits added.
    """
    rows = [np.vstack(recordings) for recordings in evidence.values()]
    labels = np.repeat(np.arange(len(rows)), [len(part) for part in rows])
    priors = np.full(len(rows), 1 / len(rows))
    pooled, models = np.vstack(rows), []
    sensors = np.flatnonzero(np.nanstd(pooled, axis=0) > 0)
    for group in sensors[:, None] if np.isnan(pooled).any() else [sensors]:
        kept = ~np.isnan(pooled[:, group[0]])
        models.append((group, GaussianNB(priors=priors).fit(pooled[kept][:, group], labels[kept])))
    accuracies = []
    for place, state in enumerate(evidence):
        windows = [
            recording[start : start + window]
            for recording in test[state]
            for start in range(0, max(len(recording) - window, 0) + 1, window)
        ]
        readings = np.vstack(windows)
        by_row = sum(model.predict_joint_log_proba(readings[:, group]) for group, model in models)
        by_window = np.add.reduceat(by_row, np.cumsum([0, *map(len, windows[:-1])]))
        accuracies.append(np.mean(by_window.argmax(axis=1) == place))
    return float(np.mean(accuracies))


def thinned(evidence: Recordings, by_sensor: bool, rng: np.random.Generator) -> Recordings:
    """Keep a log-uniform number of each state's first rows: one number, or one for each sensor."""
    kept = {}
    for state, recordings in evidence.items():
        count = recordings[0].shape[1] if by_sensor else 1
        left = np.exp(rng.uniform(np.log(FEWEST_ROWS), np.log(MOST_ROWS), count)).round()
        kept[state] = []
        for place in rng.permutation(len(recordings)):
            if left.max() > 0:
                part = recordings[place][: int(left.max())]
                kept[state].append(np.where(np.arange(len(part))[:, None] < left, part, np.nan))
                left -= len(part)
    return kept


def measure(name: str, scarce: str | None, draws: int, window: int, **options) -> np.ndarray:
    """A set's `FIGURES`, and then GaussianNB's accuracy."""
    whole, test = SENSOR_SETS[name]()
    rng, rows = np.random.default_rng(0), []
    for _ in range(draws if scarce else 1):
        evidence = thinned(whole, scarce == "sensors", rng) if scarce else whole
        found = beliefmesh.evaluate(evidence, test, window=window, **options)
        figures = [getattr(found, figure) for figure in FIGURES.values()]
        rows.append([*figures, naive_bayes(evidence, test, window)])
    return np.mean(rows, axis=0)


def show(name: str, figures: np.ndarray) -> None:
    print(f"| {name} | {' | '.join(f'{figure:.1%}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(SENSOR_SETS))
    parser.add_argument("--scarce", choices=["states", "sensors"], help="thin the evidence")
    parser.add_argument("--draws", type=int, default=5, help="thinnings to average over")
    parser.add_argument("--window", type=int, default=40)
    parser.add_argument("--model")
    parser.add_argument("--independent", action="store_true")
    settings = vars(parser.parse_args())
    names = settings.pop("sets") or list(SENSOR_SETS)
    if unknown := set(names) - set(SENSOR_SETS):
        parser.error(f"unknown set {unknown.pop()}; choose from {', '.join(SENSOR_SETS)}")
    print(f"| set | {' | '.join(FIGURES)} | GaussianNB |\n|{'---|' * (len(FIGURES) + 2)}")
    table = []
    for name in names:
        table.append(measure(name, **settings))
        show(name, table[-1])
    show("mean", np.mean(table, axis=0))
