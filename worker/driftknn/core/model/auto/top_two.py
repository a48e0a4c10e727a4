"""A line that a row keeps for its label begins with the row's two likeliest classes.

The voters' shares are recorded for those two alone, so a line's size does not grow with the classes.
"""

from driftknn.core.jit import compiled
from driftknn.core.types import Bytes

_CODE_BYTES = 4
"""Lowest byte first."""
BYTES = 2 * _CODE_BYTES


@compiled
def write(line: Bytes, first: int, second: int) -> None:
    for place in range(_CODE_BYTES):
        line[place], line[_CODE_BYTES + place] = first >> 8 * place & 255, second >> 8 * place & 255


@compiled
def rank_of(line: Bytes, code: int) -> int:
    """0 for the likeliest class, 1 for the next, and 2 for any other."""
    first = second = 0
    for place in range(_CODE_BYTES):
        first |= line[place] << 8 * place
        second |= line[_CODE_BYTES + place] << 8 * place
    return 0 if code == first else 1 if code == second else 2


@compiled
def true_and_rival(first: float, second: float, rank: int) -> tuple[float, float]:
    """A voter's shares for the true class, which has this rank, and for its rival."""
    if rank == 0:
        return first, second
    if rank == 1:
        return second, first
    return (1 - first - second) / 2, first  # how the rest of the vote was split is not recorded
