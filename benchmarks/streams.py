"""The streams on which accuracy is measured.

`auto` was designed on the `REFERENCE` and `DEVELOPMENT` streams. The `HELD_OUT` streams played no part in its
design: they use other generators, other data and later rows of the real streams.
"""

from itertools import islice

import numpy as np

from driftknn.core.rows import NUMBER, TEXT, fingerprint
from tests.auto.datasets import POKER, REFERENCE, Dataset, from_source

ROWS = 20_000
LONG_REFIT = {"refit_rows": 70_000, "refit_every": 5000}


def from_river(concepts, rows=ROWS, text=()):
    """Joins the generators that `concepts(river.datasets)` returns, taking equally many rows from each."""

    def load(_):
        from river import datasets

        parts = concepts(datasets)
        pairs = [pair for part in parts for pair in islice(part, rows // len(parts))]
        names = list(pairs[0][0])
        values = [[fingerprint(str(x[n])) if n in text else x[n] for n in names] for x, _ in pairs]
        kinds = "".join(TEXT if name in text else NUMBER for name in names)
        return np.array(values, float), kinds, [str(y) for _, y in pairs]

    return load


def generated(make, seed):
    def load(_):
        values, labels = make(np.random.default_rng(seed))
        return np.ascontiguousarray(values), NUMBER * values.shape[1], labels.astype(int).tolist()

    return load


def hyperplane(random, columns=10, turns=0.5, noise=0.05):
    values = random.uniform(-1, 1, (ROWS, columns))
    first, second = random.normal(size=(2, columns))
    angle = np.linspace(0, 2 * np.pi * turns, ROWS)[:, None]
    labels = (values * (first * np.cos(angle) + second * np.sin(angle))).sum(axis=1) > 0
    return values, labels ^ (random.random(ROWS) < noise)


def moving_blobs(random, columns=10, blobs=50, classes=5, travel=2.0):
    blob = random.integers(blobs, size=ROWS)
    start, heading = random.random((blobs, columns)), random.normal(size=(blobs, columns))
    heading /= np.linalg.norm(heading, axis=1, keepdims=True)
    centres = start[blob] + heading[blob] * np.linspace(0, travel, ROWS)[:, None]
    return centres + random.normal(0, 0.2, (ROWS, columns)), blob % classes


def hidden_checkerboard(random):
    """Two of 20 columns decide the class, but only together. The columns have very different scales."""
    values = random.random((ROWS, 20))
    labels = (values[:, :2] * 3).astype(int).sum(axis=1) % 2
    return (values - 0.5) * 10.0 ** random.integers(-3, 4, 20), labels


def rare_class(random):
    labels = random.random(ROWS) < 0.05
    values = np.exp(2 * (random.normal(size=(ROWS, 12)) + labels[:, None] * (np.arange(12) < 4)))
    values[random.random(values.shape) < 0.1] = np.nan
    return values, labels


def returning_concepts(random):
    values = random.normal(size=(ROWS, 6))
    rules = np.stack([values[:, 0] * values[:, 1] > 0, values[:, 2] > values[:, 3], values[:, 4] ** 2 > 0.5])
    return values, rules[np.arange(ROWS) // 3300 % 3, np.arange(ROWS)] ^ (random.random(ROWS) < 0.1)


def drifting_sensors(random):
    """Each sensor's gain and offset wander."""
    values, labels = moving_blobs(random, columns=8, blobs=12, classes=4, travel=0.0)
    gain, offset = random.normal(0, 0.005, (2, *values.shape)).cumsum(axis=1)
    return values * np.exp(gain) + offset, labels


def daily_cycle(random, rows=40_000, day=6500):
    """Ten objects whose looks change through the day, in the same way each day."""
    labels, phase = np.arange(rows) % 10, 2 * np.pi * np.arange(rows)[:, None] / day
    waves = random.normal(size=(6, 2, 10, 12))
    values = sum(
        waves[turns, 0, labels] * np.cos(turns * phase) + waves[turns, 1, labels] * np.sin(turns * phase)
        for turns in range(6)
    )
    return values + random.normal(0, 1.2, values.shape), labels


def digits(_):
    from sklearn.datasets import load_digits

    values, labels = load_digits(return_X_y=True)
    return np.ascontiguousarray(values), NUMBER * 64, labels.tolist()


def agrawal(functions, seed):
    return from_river(
        lambda data: [data.synth.Agrawal(f, seed=seed + f, perturbation=0.05) for f in functions],
        text=("car", "zipcode"),
    )


def one_class(load, wanted):
    """The class `wanted` becomes 1, and all others 0."""

    def load_two(data_dir):
        values, kinds, labels = load(data_dir)
        return values, kinds, [int(str(label) == wanted) for label in labels]

    return load_two


DEVELOPMENT = {
    "hyperplane": Dataset(generated(hyperplane, 1)),
    "moving-blobs": Dataset(generated(moving_blobs, 2)),
    "hidden-checkerboard": Dataset(generated(hidden_checkerboard, 3)),
    "rare-class": Dataset(generated(rare_class, 4)),
    "returning-concepts": Dataset(generated(returning_concepts, 5)),
    "agrawal-0-3": Dataset(agrawal(range(4), 6)),
    "led": Dataset(
        from_river(lambda data: [data.synth.LED(7, noise_percentage=0.1, irrelevant_features=True)])
    ),
    "segments": Dataset(from_river(lambda data: [data.ImageSegments()]), batch_size=100),
    "daily-cycle": Dataset(generated(daily_cycle, 9)),
    "drifting-sensors": Dataset(generated(drifting_sensors, 8)),
    "digits": Dataset(digits, batch_size=100),
    "rare-cover": Dataset(
        one_class(from_source("covertype", 200_000, 300_000), "5"), delay=5, rare_from=30_000, **LONG_REFIT
    ),
    "rare-hand": Dataset(one_class(from_source(POKER), "3"), delay=5, rare_from=30_000, **LONG_REFIT),
}
HELD_OUT = {
    "poker-after-100k": Dataset(from_source(POKER, start=100_000)),
    "agrawal-4-8": Dataset(agrawal(range(4, 9), 20)),
    "moving-rbf": Dataset(
        from_river(lambda data: [data.synth.RandomRBFDrift(1, 2, 4, 10, 50, 0.0001, n_drift_centroids=50)])
    ),
    "river-hyperplane": Dataset(from_river(lambda data: [data.synth.Hyperplane(3, 10, 5, mag_change=0.001)])),
    "waveform": Dataset(from_river(lambda data: [data.synth.Waveform(6, has_noise=True)])),
    "sine-reversals": Dataset(
        from_river(lambda data: [data.synth.Sine(f % 4, seed=f, has_noise=True) for f in range(6)])
    ),
    "noisy-sea": Dataset(from_river(lambda data: [data.synth.SEA(v, noise=0.1, seed=v) for v in range(4)])),
    "200-classes": Dataset(generated(lambda random: moving_blobs(random, 16, 200, 200, travel=0.5), 7)),
    "bananas": Dataset(from_river(lambda data: [data.Bananas()]), batch_size=100),
    "phishing": Dataset(from_river(lambda data: [data.Phishing()]), batch_size=1),
}
RANDOM_TREE = Dataset(from_river(lambda data: [data.synth.RandomTree(4, 5, n_classes=4)]))
GROUPS = {
    "reference": REFERENCE | {"random-tree": RANDOM_TREE},
    "development": DEVELOPMENT,
    "held-out": HELD_OUT,
}
