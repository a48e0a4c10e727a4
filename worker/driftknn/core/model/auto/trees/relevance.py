"""How well each era of the memory fits the present, so that a concept counts again as soon as it returns.

An era is a run of the memory's rows. It fits if its rows have the classes of the latest rows with which they
share leaves. This is judged within each latest row and within each class, so that neither a hard region nor a
change in the mix of classes counts against an era.
"""

import math

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.model.auto.trees.leaves import Trees
from driftknn.core.types import NONE, Floats, Ints

ERA_ROWS = 500
_LATEST_ROWS = 400
_MATES = 8
"""How many of the rows before it in a leaf each latest row is compared with."""
_PRIOR_EVIDENCE = 5.0
_NOISE = 0.1
"""An era's agreement is uncertain by about this over the root of its evidence. Smaller gaps are ignored."""
_STEEPNESS = 40.0
"""An era's relevance falls about e-fold with each 1/40 by which it agrees less than the best."""
_LEAST = 0.01


@compiled
def relevance_by_era(trees: Trees, labels: Ints, classes: int) -> Floats:
    excess, evidence = _agreement(trees, labels, classes)
    eras = len(excess)
    for code in range(classes):
        class_excess, class_evidence = 0.0, 1e-9
        for era in range(eras):
            class_excess += excess[era, code]
            class_evidence += evidence[era, code]
        for era in range(eras):
            excess[era, code] -= evidence[era, code] * class_excess / class_evidence
    fits, best = np.empty(eras), -np.inf
    for era in range(eras):
        era_excess, era_evidence = 0.0, _PRIOR_EVIDENCE
        for code in range(classes):
            era_excess += excess[era, code]
            era_evidence += evidence[era, code]
        fit, doubt = era_excess / era_evidence, _NOISE / math.sqrt(era_evidence)
        fits[era], best = fit + doubt, max(best, fit - doubt)
    for era in range(eras):
        fall = 1 / (1 + _STEEPNESS * max(best - fits[era], 0.0) / 8)
        fall *= fall
        fall *= fall
        fits[era] = max(fall * fall, _LEAST)
    fits[max(len(labels) - _LATEST_ROWS // 2, 0) // ERA_ROWS :] = 1  # the present, whatever its figures
    return fits


@compiled
def _agreement(trees: Trees, labels: Ints, classes: int) -> tuple[Floats, Floats]:
    """By era and class: how much more often its rows were right than the leaves' others, and of how many."""
    shape, tree_count = ((len(labels) - 1) // ERA_ROWS + 1, classes), len(trees.seeds)
    excess, evidence = np.zeros(shape), np.zeros(shape)
    mates, shares = np.empty(_MATES * tree_count, np.int64), np.empty(_MATES * tree_count)
    for row in range(max(len(labels) - _LATEST_ROWS, 0), len(labels)):
        count, right, whole = 0, 0.0, 1e-9
        for tree in range(tree_count):
            first, mate = count, trees.older[tree, row]
            while mate != NONE and count < first + _MATES:
                mates[count], count, mate = mate, count + 1, trees.older[tree, mate]
            share = 1 / (max(count - first, 1) * tree_count)
            for place in range(first, count):
                shares[place], whole = share, whole + share
                right += share * (labels[mates[place]] == labels[row])
        usual = right / whole
        for place in range(count):
            era, code = mates[place] // ERA_ROWS, labels[mates[place]]
            evidence[era, code] += shares[place]
            excess[era, code] += shares[place] * ((code == labels[row]) - usual)
    return excess, evidence
