"""The single pass over a file: select its columns, infer their types, and spool the rows for reading."""

from collections.abc import Iterator, Sequence
from itertools import chain

import pyarrow as pa

from driftknn.core.errors import InputError
from driftknn_producers.files.columns import Feature
from driftknn_producers.files.numbers import NumberParser
from driftknn_producers.files.raw import Block, Faults, RawTable, check_width
from driftknn_producers.files.spool import Spool
from driftknn_producers.files.target import Target, default_target_notes
from driftknn_producers.options import SourceOptions
from driftknn_producers.table import Table, find_column, flag, listed, named_columns, quoted

_MAX_NOTES = 10
_MAX_LISTED = 100


def infer_types(raw: RawTable, options: SourceOptions, faults: Faults) -> Table:
    """The table is of no use if `faults` is not empty afterwards."""
    blocks = (block for block in raw.blocks if block.line_numbers)
    first = next(blocks, None)
    if first is None:
        raise InputError("it has no usable rows." if faults else "it has no rows.")
    columns = _Columns(raw, options, list(first.columns), faults)
    spool, rows, target, fill_value = Spool(), 0, columns.target, raw.fill_value
    for block in chain([first], blocks):
        spool.append(columns.convert(block))
        rows += len(block.line_numbers)
        if target.has_too_many_values():
            break
    features, notes = columns.finish()
    names = [*(feature.name for feature in features), target.name]

    def read_back() -> Iterator[pa.RecordBatch]:
        for kept in spool:
            arrays = [feature.read_back(kept, fill_value) for feature in features]
            yield pa.record_batch([*arrays, target.labels(kept[target.name])], names=names)

    return Table(tuple(names[:-1]), target.name, target.classes(), rows, tuple(notes), read_back)


def _joined(items: Sequence[str]) -> str:
    more = f" and {len(items) - _MAX_LISTED:,} more" * (len(items) > _MAX_LISTED)
    return ", ".join(items[:_MAX_LISTED]) + more


def _left_out_notes(features: Sequence[Feature], names: list[str]) -> list[str]:
    if not features:
        return []
    reasons = _joined([f"{quoted(each.name)} ({each.left_out})" for each in features])
    # A comma would split a name in the option's list, so such a column goes by its number.
    keys = [str(names.index(each.name) + 1) if "," in each.name else each.name for each in features]
    return [f"Left out: {reasons}. To keep them as categories, give {flag('categorical', *keys)}"]


class _Columns:
    """The target and the features that --drop leaves, each with what has been inferred about it so far."""

    def __init__(self, raw: RawTable, options: SourceOptions, names: list[str], faults: Faults) -> None:
        self._raw, self._options, self._faults = raw, options, faults
        self._seen: dict[str, None] = {}
        self._features: dict[str, Feature] = {}
        self._parser = NumberParser(raw, options)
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
        categorical = (
            target in named_columns(options.categorical, names) or raw.kinds.get(target) == "category"
        )
        self.target = Target(target, self._parser, categorical, options.limit)

    def convert(self, block: Block) -> pa.RecordBatch:
        if block.columns.keys() - self._seen.keys():
            self._add_new_columns(block)
        present = [feature for name, feature in self._features.items() if name in block.columns]
        with self._faults.collecting():
            self._parser.infer_mark([each.name for each in present if each.kind != "category"], block)
        converted = {}
        for feature in present:
            with self._faults.collecting():
                converted[feature.name] = feature.convert(block)
            if feature.name not in converted:
                del self._features[feature.name]
        return pa.record_batch({**converted, self.target.name: self.target.convert(block)})

    def finish(self) -> tuple[list[Feature], list[str]]:
        """The features in order, and the notes. Collects the faults that only the whole file can reveal."""
        names = self._raw.order(list(self._seen))
        self._check_names(names)
        features = [self._features[name] for name in names if name in self._features]
        notes, earlier_faults = [*self._raw.notes, *self._parser.notes()], len(self._faults)
        with self._faults.collecting():
            notes += self.target.finish()
        target_is_refused = len(self._faults) > earlier_faults
        for feature in features:
            with self._faults.collecting():
                notes += feature.finish()
        if len(notes) > _MAX_NOTES:
            notes[_MAX_NOTES:] = [f"{len(notes) - _MAX_NOTES} more notes on columns are not shown."]
        left_out = _left_out_notes([each for each in features if each.left_out], names)
        features = [each for each in features if not each.left_out]
        if not (self._faults or any(each.kind for each in features)):
            lacking = f"it has no feature beside the target, column {quoted(self.target.name)}."
            self._faults.append(" ".join(["every feature is empty." if features else lacking, *left_out]))
        if nominal := listed([each.name for each in features if each.kind == "numeric_nominal"]):
            notes.append(f"Nominal columns used as numbers, unless --categorical names them: {nominal}.")
        if summaries := [each.summary() for each in features if each.kind == "category"]:
            notes.append(f"Used as categories: {_joined(summaries)}.")
        few = {each.name: each.distinct for each in features if each.could_be_target()}
        on_target = [] if self._options.target else default_target_notes(self.target.name, names, few)
        if target_is_refused and on_target:
            self._faults[earlier_faults] += f" {on_target[0]}"
        return features, on_target + left_out + notes

    def _add_new_columns(self, block: Block) -> None:
        new = [name for name in block.columns if name not in self._seen]
        self._seen |= dict.fromkeys(new)
        check_width(len(self._seen), block.line(-1))
        names = self._raw.order(list(self._seen))
        dropped = named_columns(self._options.drop, names)
        categorical = named_columns(self._options.categorical, names)
        for name in new:
            if name != self.target.name and name not in dropped:
                declared = self._raw.kinds.get(name)
                self._features[name] = Feature(name, self._parser, declared, name in categorical)

    def _check_names(self, names: Sequence[str]) -> None:
        for option in ("drop", "categorical"):
            for value in getattr(self._options, option):
                find_column(f"--{option}", value, names)
