"""The single pass over a file: select its columns, infer their types, and spool the rows for reading."""

from collections.abc import Iterator, Sequence
from itertools import chain

import pyarrow as pa

from driftknn.core.errors import InputError
from driftknn_producers.files.columns import Feature
from driftknn_producers.files.numbers import NumberParser
from driftknn_producers.files.raw import Block, RawTable, check_width
from driftknn_producers.files.spool import Spool
from driftknn_producers.files.target import Target
from driftknn_producers.options import SourceOptions
from driftknn_producers.table import (
    TARGET_NAMES,
    Table,
    find_column,
    flag,
    listed,
    named_columns,
    normalized_name,
    quoted,
)

_MAX_NOTES = 10
_MAX_LISTED = 100


def infer_types(raw: RawTable, options: SourceOptions) -> Table:
    blocks = _limited(raw.blocks, options.limit)
    first = next(blocks, None)
    if first is None:
        raise InputError("it has no rows.")
    columns = _Columns(raw, options, list(first.columns))
    spool, rows = Spool(), 0
    for block in chain([first], blocks):
        spool.append(columns.convert(block))
        rows += len(block.line_numbers)
    features, notes = columns.finish()
    target, fill_value = columns.target, raw.fill_value
    names = [*(feature.name for feature in features), target.name]

    def read_back() -> Iterator[pa.RecordBatch]:
        for kept in spool:
            arrays = [feature.read_back(kept, fill_value) for feature in features]
            yield pa.record_batch([*arrays, target.labels(kept[target.name])], names=names)

    return Table(tuple(names[:-1]), target.name, target.classes(), rows, notes, read_back)


def _limited(blocks: Iterator[Block], limit: int | None) -> Iterator[Block]:
    for block in blocks:
        if limit is not None:
            if len(block.line_numbers) >= limit:
                columns = {name: cells[:limit] for name, cells in block.columns.items()}
                yield Block(columns, block.line_numbers[:limit], block.unit)
                return
            limit -= len(block.line_numbers)
        if block.line_numbers:
            yield block


class _Columns:
    """The target and the features that --drop leaves, each with what has been inferred about it so far."""

    def __init__(self, raw: RawTable, options: SourceOptions, names: list[str]) -> None:
        self._raw = raw
        self._options = options
        self._seen: dict[str, None] = {}
        self._features: dict[str, Feature] = {}
        mark = "point" if raw.decimal == "point" else options.decimal
        self._parser = NumberParser(mark, raw.decimal == "likely point", options.missing)
        if not raw.columns_can_grow:
            self._check_names(names)
        dropped = named_columns(options.drop, names)
        if options.target is not None:
            target = find_column("--target", options.target, names)
            if target in dropped:
                raise InputError(f"column {quoted(target)} is named by both --target and --drop.")
        elif kept := [name for name in names if name not in dropped]:
            target = kept[-1]
        else:
            raise InputError("--drop leaves no column.")
        self._last = names[-1]
        categorical = (
            target in named_columns(options.categorical, names) or raw.kinds.get(target) == "category"
        )
        self.target = Target(target, self._parser, categorical, options.limit)

    def convert(self, block: Block) -> pa.RecordBatch:
        if block.columns.keys() - self._seen.keys():
            self._add_new_columns(block)
        present = [feature for name, feature in self._features.items() if name in block.columns]
        numeric = {each.name: block.columns[each.name] for each in present if each.kind != "category"}
        if self._parser.mark is None:
            self._parser.infer_mark(numeric, block)
        self._parser.check_guessed_mark(numeric)
        converted = {feature.name: feature.convert(block) for feature in present}
        return pa.record_batch({**converted, self.target.name: self.target.convert(block)})

    def finish(self) -> tuple[list[Feature], tuple[str, ...]]:
        """The features in order, and the notes. Raises the errors that only the whole file can reveal."""
        names = self._raw.order(list(self._seen))
        self._check_names(names)
        features = [self._features[name] for name in names if name in self._features]
        if not features:
            raise InputError(f"it has no feature beside the target, column {quoted(self.target.name)}.")
        on_target = self._default_target_notes(features) if self._options.target is None else []
        notes = [*self._raw.notes, *on_target, *self._parser.notes()]
        if nominal := [feature.name for feature in features if feature.kind == "numeric_nominal"]:
            notes.append(
                f"Nominal columns used as numbers, unless --categorical names them: {listed(nominal)}."
            )
        if self._parser.mark == "comma" and not self._options.decimal:
            notes.append("Numbers are read with a decimal comma.")
        faults = []
        columns: list[Target | Feature] = [self.target, *features]
        for column in columns:
            try:
                notes += column.finish()
            except InputError as error:
                faults.append(str(error))
        if faults:  # report them together, so that the user does not need one run for each bad column
            raise InputError("\n".join(["\nAlso, ".join(faults[:_MAX_NOTES]), *on_target]))
        if all(feature.kind is None for feature in features):
            raise InputError("every feature is empty.")
        if len(notes) > _MAX_NOTES:
            notes[_MAX_NOTES:] = [f"{len(notes) - _MAX_NOTES} more notes on columns are not shown."]
        if summaries := [feature.summary() for feature in features if feature.kind == "category"]:
            more = f" and {len(summaries) - _MAX_LISTED:,} more" * (len(summaries) > _MAX_LISTED)
            notes.append(f"Used as categories: {', '.join(summaries[:_MAX_LISTED])}{more}.")
        return features, tuple(notes)

    def _default_target_notes(self, features: list[Feature]) -> list[str]:
        taken = f"The target is {quoted(self.target.name)}, the last column"
        likelier = [feature.name for feature in features if normalized_name(feature.name) in TARGET_NAMES]
        if likelier and normalized_name(self.target.name) not in TARGET_NAMES:
            return [
                f"{taken}. If the classes are in {quoted(likelier[0])}, give {flag('target', likelier[0])}."
            ]
        return [] if self.target.name == self._last else [f"{taken} that --drop leaves."]

    def _add_new_columns(self, block: Block) -> None:
        new = [name for name in block.columns if name not in self._seen]
        self._seen |= dict.fromkeys(new)
        check_width(len(self._seen), block.line(-1))
        names = self._raw.order(list(self._seen))
        dropped, categorical = (
            named_columns(self._options.drop, names),
            named_columns(self._options.categorical, names),
        )
        for name in new:
            if name != self.target.name and name not in dropped:
                declared = self._raw.kinds.get(name)
                self._features[name] = Feature(name, self._parser, declared, name in categorical)

    def _check_names(self, names: Sequence[str]) -> None:
        for value in self._options.drop:
            find_column("--drop", value, names)
        for value in self._options.categorical:
            find_column("--categorical", value, names)
