"""Stand-ins for random draws, for choices that must come out the same after a restore."""

from driftknn.core.types import Floats, Ints


def even_draws(numbers: Ints) -> Floats:
    """In (0, 1]. Steps of the golden ratio spread evenly, and keep out of step with any periodic data."""
    return ((numbers % 2**31 * 0x9E3779B1 & 2**32 - 1) + 1) / 2**32
