"""Tables of features, in each form that they come in, turned into the engine's rows."""

import struct
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from itertools import chain, starmap
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from driftknn.core.errors import Reason, Rejected
from driftknn.core.rows import NUMBER, TEXT, UNKNOWN, Rows, category_text, fingerprint, listed
from driftknn.core.settings import LONGEST_NAME, Limits
from driftknn.core.types import Floats

_NULL = type(None)
_NUMERIC = {int, float, bool, _NULL}
_CELLS = _NUMERIC | {str}
_KIND_OF_CELL = {float: NUMBER, bool: NUMBER, str: TEXT, _NULL: UNKNOWN}
_TEXT_TYPES = {pa.string(), pa.large_string(), pa.string_view()}
_NUMBER_TESTS = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
_FLOAT = pa.float64()
_ONE_ROW = "a single row is [row]"


def _bad_features(detail: str) -> Rejected:
    return Rejected(Reason.INVALID, f"features: {detail}")


def to_rows(features: Any, limits: Limits, columns: Sequence[str] | None = None) -> Rows:
    """From an array, a list of rows, an Arrow table or a data frame. The result shares no memory with it."""
    if isinstance(features, Rows):
        return features
    if columns is None and _is_numeric_frame(features):  # many times faster than by way of Arrow
        features, columns = features.to_numpy(np.float64), [str(name) for name in features.columns]
    table = as_table(features, columns)
    if isinstance(table, pa.RecordBatch):
        if columns is not None:
            _check_names(columns, table.num_columns)
            table = table.rename_columns(list(columns))
        return from_arrow(table, limits)
    if isinstance(table, list):
        return from_lists(table, columns, limits)
    return from_numbers(table, columns, limits)


def from_numbers(table: NDArray[Any], columns: Sequence[str] | None, limits: Limits) -> Rows:
    limits.check_shape(*table.shape)
    return _checked(np.array(table, np.float64, order="C"), NUMBER * table.shape[1], columns)


def _is_numeric_frame(features: Any) -> bool:
    return (
        hasattr(features, "iloc")
        and features.ndim == 2
        and all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in features.dtypes)
    )


def as_table(features: Any, columns: Sequence[str] | None = None) -> Any:
    """An Arrow record batch if the columns have names, else a 2-d numeric array or a list of rows."""
    if isinstance(features, pa.RecordBatch):
        return features
    if getattr(features, "ndim", 2) != 2:
        raise _bad_features(f"expected rows and columns, got the shape {features.shape}; {_ONE_ROW}")
    if isinstance(features, np.ndarray):
        if features.dtype.kind in "fiub":
            masked = type(features) is not np.ndarray and np.ma.is_masked(features)
            return np.ma.filled(features.astype(np.float64), np.nan) if masked else features
        if features.dtype.kind not in "OUT":
            raise _bad_features(f"{features.dtype} is neither numbers nor text")
        features = features.tolist()
    if not isinstance(features, list | tuple):
        return _named_table(features)
    if not all(isinstance(row, list | tuple) or getattr(row, "ndim", 0) == 1 for row in features):
        raise _bad_features(f"expected a list of rows, each a list of cells; {_ONE_ROW}")
    if any(hasattr(row, "iloc") for row in features):
        raise _bad_features("a list of series would lose their names; pass a data frame")
    if set(map(type, chain.from_iterable(features))) <= _NUMERIC:
        return list(map(list, features))
    return [[_cell(cell, column, columns) for column, cell in enumerate(row)] for row in features]


def _cell(cell: object, column: int, columns: Sequence[str] | None) -> object:
    if type(plain := _plain(cell)) not in _CELLS:
        name = columns[column] if columns and column < len(columns) else column
        raise _bad_features(f"column {name!r} holds neither numbers nor text")
    return plain


def _named_table(features: Any) -> pa.RecordBatch:
    if hasattr(features, "toarray"):
        raise _bad_features("a sparse matrix must be made dense first, with .toarray()")
    if isinstance(features, Mapping):
        for name, cells in features.items():
            if cells is None or np.isscalar(cells):
                raise _bad_features(
                    f"a dict holds a list of cells for each column, and {name!r:.60} is one value; "
                    "a single row is {name: [value] for name, value in row.items()}"
                )
    try:
        if hasattr(features, "iloc"):  # pandas would add its index as a column
            features = pa.Table.from_pandas(features, preserve_index=False)
        table = pa.table(features)
        return pa.record_batch([column.combine_chunks() for column in table.columns], table.column_names)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        cause = "; ".join(map(str, error.args))[:300]
        raise _bad_features(f"not a table of numbers and text ({cause})") from None


def _plain(cell: object) -> object:
    """The Python value that JSON would give, with None for each library's mark of a missing one."""
    if isinstance(cell, np.generic) and cell.dtype.kind in "fiubU":
        cell = cell.item()
    elif isinstance(cell, Decimal):
        cell = float(cell)
    elif type(cell).__name__ == "NAType":  # pandas need not be installed
        return None
    elif isinstance(cell, str) or type(cell).__name__ == "Interval":  # a member of a string enum; pd.cut
        return str.__str__(cell) if isinstance(cell, str) else str(cell)
    return None if isinstance(cell, float) and cell != cell else cell


def from_lists(features: object, columns: Sequence[str] | None, limits: Limits) -> Rows:
    """From rows as JSON gives them: lists of numbers, strings and None."""
    if not isinstance(features, list) or not {list}.issuperset(map(type, features)):
        raise _bad_features("expected a list of rows, each a list of cells")
    width = len(features[0]) if features else 0
    limits.check_shape(len(features), width)
    # Packing checks each row's length and each cell's type as it converts, but takes only numbers.
    try:
        packed = b"".join(starmap(struct.Struct(f"{width}d").pack, features))
    except struct.error:
        return _from_mixed(features, width, columns)
    values = np.ndarray((len(features), width), np.float64, packed).copy()
    return _checked(values, NUMBER * width, columns)


def from_json_row(cells: list[Any], columns: tuple[str, ...] | None, limits: Limits) -> Rows:
    """`from_lists` for one row that was read from JSON, whose numbers are floats, and so finite."""
    limits.check_shape(1, len(cells))
    kinds = _kinds_of_row(tuple(map(type, cells)), columns)
    if TEXT in kinds:
        cells = [fingerprint(cell) if type(cell) is str else cell for cell in cells]
    return Rows(np.array([cells], np.float64), kinds, columns, UNKNOWN in kinds)


@lru_cache(16)
def _kinds_of_row(types: tuple[type, ...], columns: tuple[str, ...] | None) -> str:
    """Also checks the names."""
    if columns is not None:
        _check_names(columns, len(types))
    return "".join(map(_KIND_OF_CELL.__getitem__, types))


def _from_mixed(features: list[list[Any]], width: int, columns: Sequence[str] | None) -> Rows:
    if len(set(map(len, features))) > 1:
        row = next(index for index, cells in enumerate(features) if len(cells) != width)
        raise _bad_features(f"row {row} has {len(features[row])} cells, and row 0 has {width}")
    try:
        if set(map(type, chain.from_iterable(features))) <= _NUMERIC:  # numbers and nulls, in one step
            return _checked(np.array(features, np.float64), NUMBER * width, columns)
        if columns is not None:
            _check_names(columns, width)
        converted = [
            _from_cells(cells, columns[column] if columns else column)
            for column, cells in enumerate(zip(*features, strict=True))
        ]
    except OverflowError:
        raise _bad_features("a number is too large") from None
    return _stacked(converted, columns)


def _from_cells(cells: tuple[Any, ...], column: int | str) -> tuple[Floats, str]:
    types = set(map(type, cells))
    if types <= _NUMERIC:
        return np.array(cells, np.float64), NUMBER
    if types <= {str, _NULL}:
        codes = {cell: np.nan if cell is None else fingerprint(cell) for cell in set(cells)}
        return np.fromiter(map(codes.__getitem__, cells), np.float64, len(cells)), TEXT
    fault = "mixes numbers and text" if types <= _CELLS else "holds neither numbers nor text"
    raise _bad_features(f"column {column!r} {fault}")


def from_arrow(batch: pa.RecordBatch, limits: Limits) -> Rows:
    """If every column name is empty, the columns are matched by position."""
    limits.check_shape(batch.num_rows, batch.num_columns)
    names = batch.schema.names
    columns = names if any(names) else None
    if batch.schema.field(0).type == _FLOAT:  # `to_tensor` then widens the other columns to float64
        with suppress(pa.ArrowTypeError, pa.ArrowNotImplementedError):
            # NumPy transposes faster, and holding on to Arrow's aligned blocks would fragment the heap.
            values = np.array(batch.to_tensor(null_to_nan=True, row_major=False), order="C")
            return _checked(values, NUMBER * batch.num_columns, columns)
    return _stacked(list(map(_from_array, batch.columns, names)), columns)


def categories_as_text(array: pa.Array) -> pa.Array:
    """A column of text or a dictionary, as a dictionary of the strings in use. See `category_text`."""
    if not pa.types.is_dictionary(array.type):
        return array.cast(pa.large_string()).dictionary_encode()
    used = array.indices.dictionary_encode()  # a dictionary may be far longer than its column
    values = (
        array.dictionary.cast(pa.large_string()) if array.type.value_type in _TEXT_TYPES else array.dictionary
    )
    return pa.DictionaryArray.from_arrays(used.indices, _texts(values.take(used.dictionary)))


def _texts(values: pa.Array) -> pa.Array:
    kind, text = values.type, pa.large_string()
    if getattr(kind, "extension_name", None) == "pandas.interval":  # from pd.cut; written as pandas does
        opening, closing = "(["[kind.closed in ("left", "both")], ")]"[kind.closed in ("right", "both")]
        ends = values.storage.to_pylist()
        return pa.array(
            [each and f"{opening}{each['left']}, {each['right']}{closing}" for each in ends], text
        )
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        numbers = values.to_pylist()
        if kind == pa.float32():  # the fraction as it was typed: 0.1, and not 0.10000000149
            numbers = [
                each if not each or each % 1 == 0 else float(str(np.float32(each))) for each in numbers
            ]
        return pa.array(map(category_text, numbers), text)
    if pa.types.is_timestamp(kind):  # Arrow writes as many decimals as the unit has
        values = values.cast(pa.timestamp("ns", kind.tz))
    return values.cast(text)


def _from_array(array: pa.Array, name: str) -> tuple[Floats, str]:
    kind = array.type
    if kind in _TEXT_TYPES or pa.types.is_dictionary(kind):
        try:
            texts = categories_as_text(array)
        except MemoryError:  # Arrow's own is an ArrowException too
            raise
        except pa.ArrowException:
            raise _bad_features(f"the categories of {name[:60]!r} are not text") from None
        codes = [np.nan if text is None else fingerprint(text) for text in texts.dictionary.to_pylist()]
        return pa.array(codes, _FLOAT).take(texts.indices).to_numpy(zero_copy_only=False), TEXT
    if any(is_of_type(kind) for is_of_type in _NUMBER_TESTS) or pa.types.is_null(kind):
        return array.cast(_FLOAT, safe=False).to_numpy(zero_copy_only=False), NUMBER
    raise _bad_features(f"column {name[:60]!r} is {str(kind)[:60]}, neither numbers nor text")


def _stacked(converted: list[tuple[Floats, str]], columns: Sequence[str] | None) -> Rows:
    values = np.stack([cells for cells, _ in converted], axis=1)
    return _checked(np.ascontiguousarray(values), "".join(kind for _, kind in converted), columns)


def _check_names(columns: Sequence[str], width: int) -> None:
    if len(columns) != width:
        raise Rejected(Reason.COLUMNS, f"{len(columns)} column names for rows of {width} cells")
    if len(set(columns)) != width:
        twice = [name[:60] for name, count in Counter(columns).items() if count > 1]
        raise Rejected(Reason.COLUMNS, f"more than one column is named {listed(twice)}")
    if max(map(len, columns)) > LONGEST_NAME:
        raise Rejected(Reason.COLUMNS, f"a column's name is longer than {LONGEST_NAME} characters")


def _checked(values: Floats, kinds: str, columns: Sequence[str] | None) -> Rows:
    if columns is not None:
        _check_names(columns, len(kinds))
    finite = np.isfinite(values)
    if gaps := bool(np.count_nonzero(finite) < finite.size):
        if np.count_nonzero(infinite := np.isinf(values)):
            row, column = np.argwhere(infinite)[0].tolist()
            name = columns[column] if columns else column
            raise _bad_features(f"row {row}, column {name!r} is infinite")
        # NumPy reduces a narrow table faster along the rows of its transpose.
        known = (finite[0] if len(finite) == 1 else np.logical_or.reduce(finite.T.copy(), axis=1)).tolist()
        kinds = "".join(kind if seen else UNKNOWN for kind, seen in zip(kinds, known, strict=True))
    return Rows(values, kinds, None if columns is None else tuple(columns), gaps)


def to_labels(labels: Any, name: str = "labels") -> list[Any]:
    """From a list, an array or a series: plain Python values, with None for whatever marks a missing one.

    A whole float becomes an integer, since NumPy and pandas store integers with missing values as floats.
    """
    reason = Reason.LABELS if name == "labels" else Reason.INVALID
    is_flat = getattr(labels, "ndim", 1) == 1 and hasattr(labels, "__len__")
    if not is_flat or isinstance(labels, str | bytes | Mapping | Set):
        raise Rejected(reason, f"{name}: expected one flat sequence, with a value for each row")
    kind = labels.dtype.kind if isinstance(getattr(labels, "dtype", None), np.dtype) else "O"
    if isinstance(labels, pa.Array | pa.ChunkedArray):
        labels = labels.to_pylist()
    plain = labels.tolist() if kind in "iubUfO" and hasattr(labels, "tolist") else list(labels)
    if set(map(type, plain)) <= {int, str, _NULL}:
        return plain
    plain = [int(cell) if type(cell) is float and cell.is_integer() else cell for cell in map(_plain, plain)]
    for cell in plain:
        if type(cell) not in (int, str, bool, _NULL):
            raise Rejected(reason, f"{name}: each must be an integer, a string or None, not {cell!r:.60}")
    return plain
