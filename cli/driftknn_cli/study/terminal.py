"""The study's tables, at most 80 columns wide."""

import click

from driftknn_cli.study.paper import CAPTIONS, DISTANCES, POLICIES, TOLERANCE
from driftknn_cli.study.summary import DatasetTable, Study
from driftknn_cli.text import LEAK_WARNING, print_wrapped

_NAME, _CELL = 12, 17


def print_study(study: Study) -> None:
    print_wrapped(f"Each cell: our accuracy, the paper's, and the difference (* if over {TOLERANCE}).")
    for block in study.blocks():
        _print_block(block)
    for derived in study.derived():
        click.echo()
        caption = CAPTIONS[derived.table]
        print_wrapped(f"Table {derived.table}: {caption}, on {', '.join(study.real)}, without full")
        if derived.table == "VIII":
            _line("", study.real, 13)
            for distance in DISTANCES:
                means = (derived.rows[name, distance] for name in study.real)
                _line(distance, [_cell(ours, paper, difference=False) for ours, paper, _ in means], 13)
        else:
            _line("", ["ours", "paper"], 7)
            for (name,), (ours, paper, _) in derived.rows.items():
                _line(name, [str(ours), str(paper)], 7)
    click.echo()
    for line in (LEAK_WARNING, *study.summary_lines()):
        print_wrapped(line)


def _print_block(block: DatasetTable) -> None:
    click.echo()
    print_wrapped(f"Table {block.table}, {block.dataset} ({CAPTIONS[block.table]})")
    _line("", [policy + " (leaks)" * (policy == "full") for policy in POLICIES], _CELL)
    for distance, results in block.rows.items():
        _line(distance, [_cell(result.accuracy, result.paper) for result in results], _CELL)
    _line("mean", [_cell(*pair) for pair in block.means()], _CELL)


def _cell(ours: float, paper: float, difference: bool = True) -> str:
    text = f"{ours:.3f} {paper:.3f}" + f" {ours - paper:+z.3f}" * difference
    return text.replace("0.", ".") + "*" * (abs(ours - paper) > TOLERANCE)


def _line(name: str, cells: list[str], width: int) -> None:
    click.echo((name.ljust(_NAME) + "".join(cell.ljust(width) for cell in cells)).rstrip())
