"""Changes the length of a large array without holding two copies of it."""

import numpy as np


def resize(owner: object, attribute: str, length: int) -> None:
    """The array is taken from its owner, since NumPy resizes in place only what nothing else refers to."""
    array = vars(owner).pop(attribute)
    shape = length, *array.shape[1:]
    try:
        if len(array):
            array.resize(shape)
        else:  # unlike `resize`, this takes memory only as it is written to
            array = np.zeros(shape, array.dtype)
    except ValueError:  # a view of it is alive, or it was unpickled and does not own its memory
        larger = np.zeros(shape, array.dtype)
        larger[: len(array)] = array[:length]
        array = larger
    finally:
        setattr(owner, attribute, array)
