"""A stream with a rare class, which overlaps the common one."""

import numpy as np


def rare_batches(count, share=0.01, rows=1000, seed=0):
    """Each batch's features and its labels, "fraud" or "ok"."""
    random, batches = np.random.default_rng(seed), []
    for _ in range(count):
        is_fraud = random.random(rows) < share
        features = random.normal(20, 1, (rows, 3)) + 1.6 * is_fraud[:, None]
        batches.append((features, np.where(is_fraud, "fraud", "ok").tolist()))
    return batches
