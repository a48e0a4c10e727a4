"""A predictor that tunes itself: its candidates are weighed as labels arrive, and their votes are blended.

docs/auto.md describes the method. No step uses BLAS, `exp`, `pow` or a sum whose order may vary, so every
machine gives the same bits.
"""
