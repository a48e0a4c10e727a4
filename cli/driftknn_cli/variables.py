"""Warns of a DRIFTKNN_* variable that is nearly an option's name, since it would be ignored in silence."""

import difflib
import re
from collections.abc import Callable, Collection, Iterator, Mapping

_PREFIX = "DRIFTKNN_"
_FAMILIES = ("DRIFTKNN_KAFKA_", "DRIFTKNN_REGISTRY_")
"""Any name after these is a property of that client."""
_ADDRESS = re.compile(r"(tcp|udp|sctp)://")
_OF_A_SERVICE = re.compile(r"_SERVICE_(HOST|PORT(_\w+)?)$|_PORT_\d+_(TCP|UDP|SCTP)(_(PROTO|PORT|ADDR))?$")
_LEAST_LIKENESS = 0.82


def is_set_by_kubernetes(name: str, value: str) -> bool:
    """For a Service named driftknn-x, every pod gets DRIFTKNN_X_SERVICE_HOST, DRIFTKNN_X_PORT and more."""
    return bool(_OF_A_SERVICE.search(name) or (name.endswith("_PORT") and _ADDRESS.match(value)))


def near_misses(
    environment: Mapping[str, str], own: Collection[str], every: Callable[[], Collection[str]]
) -> Iterator[str]:
    """`own` has the running command's variables. `every` gives those of all commands, and is slower."""
    ours = (name for name in environment if name.upper().startswith(_PREFIX[:-1]))
    for name in sorted(ours):
        if name in own or name.startswith(_FAMILIES) or is_set_by_kubernetes(name, environment[name]):
            continue
        if name not in (known := every()) and (nearest := _nearest(name, known)):
            yield f"The variable {name} is not an option, and is ignored. Did you mean {nearest}?"


def _nearest(name: str, known: Collection[str]) -> str | None:
    """The names are compared without their prefix, which would make any two look alike."""
    word = name.upper().replace("-", "_").removeprefix(_PREFIX[:-1]).lstrip("_")
    words = sorted(each.removeprefix(_PREFIX) for each in known)
    family, _, rest = word.partition("_")
    if rest and (close := difflib.get_close_matches(family, ["KAFKA", "REGISTRY"], 1, 0.75)):
        return f"{_PREFIX}{close[0]}_{rest}"
    nearest = difflib.get_close_matches(word, words, 1, _LEAST_LIKENESS)
    # The same letters in another order, or a word more, as in BOOTSTRAP_SERVERS.
    nearest += [each for each in words if sorted(each) == sorted(word)]
    nearest += [each for each in words if len(each) > 1 and word.rpartition("_")[0] == each]
    return _PREFIX + nearest[0] if nearest else None
