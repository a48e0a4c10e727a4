"""An exponential made of multiplications, since `exp` and `pow` differ in the last bit between machines."""

from driftknn.core.jit import compiled


@compiled
def approx_exp(rate: float) -> float:
    """About e ** rate, for a rate clipped to [-1, 1]."""
    factor = 1.0 + max(-1.0, min(rate, 1.0)) / 8
    factor *= factor
    factor *= factor
    return factor * factor
