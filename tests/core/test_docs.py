"""The manual's examples run, and its table of options is the real one."""

import doctest
import json
import re
from pathlib import Path
from typing import get_args

import pytest

from driftknn import classifier, river, sklearn
from driftknn.core.quality.scoring import FIGURES
from driftknn.core.settings import ModelSettings

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["model.md", "python.md"])
def test_examples(page):
    outcome = doctest.testfile(str(DOCS / page), module_relative=False, encoding="utf-8")
    assert outcome.attempted > 0 == outcome.failed


@pytest.mark.parametrize("module", [classifier, river, sklearn])
def test_the_docstring(module):
    outcome = doctest.testmod(module)
    assert outcome.attempted > 0 == outcome.failed


def test_every_option_value_and_figure_is_described():
    text = (DOCS / "model.md").read_text(encoding="utf-8")
    section = text.split("## Options")[1].split("##")[0]
    defaults = {name: json.dumps(value).strip('"') for name, value in ModelSettings()}
    assert dict(re.findall(r"^\| `(\w+)` \| `([\w.]+)`", section, re.MULTILINE)) == defaults
    choices = (get_args(field.annotation) for field in ModelSettings.model_fields.values())
    values = [value for each in choices for value in each if isinstance(value, str)]
    assert [name for name in (*values, *FIGURES) if f"`{name}`" not in text] == []
