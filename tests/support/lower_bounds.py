"""The oldest releases that pyproject.toml allows. `python -m tests.support.lower_bounds` prints them."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"


def lower_bounds():
    """A pin such as "click==8.4" for every run-time dependency."""
    requirements = [*map(Requirement, tomllib.loads(PYPROJECT.read_text())["project"]["dependencies"])]
    lowest = {
        requirement.name: bound.version
        for requirement in requirements
        for bound in requirement.specifier
        if bound.operator == ">="
    }
    if unbounded := {requirement.name for requirement in requirements} - lowest.keys():
        raise ValueError(f"pyproject.toml has no >= bound for {', '.join(sorted(unbounded))}")
    return [f"{name}=={version}" for name, version in lowest.items()]


if __name__ == "__main__":
    print(*lower_bounds(), sep="\n")
