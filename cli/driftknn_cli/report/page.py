"""Render an HTML template. Every value is escaped, and the page has no scripts or external resources."""

from importlib.metadata import version

import jinja2

from driftknn_cli.report import charts
from driftknn_cli.text import LEAK_WARNING, format_metric, printable


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "text": printable,
        "metric": format_metric,
        "whole": "{:,.0f}".format,
        "signed": lambda value: f"{value:+z.3f}".replace("-", "\N{MINUS SIGN}"),
        "short": charts.short,
        "image": charts.data_uri,
    }
    return environment.get_template(template).render(
        values, version=version("driftknn"), leak_warning=LEAK_WARNING.replace("`full`", "full")
    )
