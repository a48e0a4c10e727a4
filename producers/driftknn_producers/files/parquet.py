"""Parquet. A struct or a list becomes columns such as `sensor.x` and `x.1`."""

from collections.abc import Iterator
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from driftknn.core.errors import InputError
from driftknn_producers.files.raw import BLOCK_CELLS, Block, Kind, RawTable, check_width
from driftknn_producers.options import SourceOptions
from driftknn_producers.table import flag, named_columns, quoted


def read(stream: IO[bytes], options: SourceOptions) -> RawTable:
    import pyarrow.parquet  # slow to load, and the other formats need not wait for it

    file = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
    schema = file.schema_arrow
    check_width(len(schema), "its schema")
    if twice := next((name for name in schema.names if len(schema.get_all_field_indices(name)) > 1), None):
        raise InputError(f"two columns are named {quoted(twice)}.")
    try:
        frame = schema.pandas_metadata or {}
    except ValueError as error:
        raise InputError("its metadata is damaged.") from error
    # pandas stores its index as the last column, where it would be mistaken for the target.
    index = [name for name in frame.get("index_columns", []) if name in schema.names]
    names = [name for name in index if not name.startswith("__index_level_")]
    names += [name for name in schema.names if name not in index]
    dropped = named_columns(options.drop, names)
    settled = dropped | named_columns((options.target or "", *options.categorical), names)
    notes = [
        f"Column {quoted(name)} is the index of a pandas frame, and is used as a feature; "
        f"{flag('drop', name)} leaves it out."
        for name in names
        if name in index and name not in settled
    ]

    def blocks() -> Iterator[Block]:
        done, size = 0, max(1, min(BLOCK_CELLS // 4 // max(1, len(names)), options.limit or 1 << 14, 1 << 14))
        for batch in file.iter_batches(size, use_threads=False):
            batch = batch[: options.limit and options.limit - done]
            batch.validate(full=True)  # Arrow does not check on reading that stored text is UTF-8
            columns: dict[str, pa.Array] = {}
            for name in names:
                columns |= {name: batch[name]} if name in dropped else dict(_flatten(name, batch[name]))
            yield Block(columns, range(done + 1, done + 1 + len(batch)), "row")
            if (done := done + len(batch)) == options.limit:
                return

    # Parquet stores a categorical column of numbers as plain numbers. Only the metadata tells them apart.
    coded = {
        each.get("name") for each in frame.get("columns", []) if each.get("pandas_type") == "categorical"
    }
    kinds: dict[str, Kind] = {
        each.name: "category" for each in schema if each.name in coded and pa.types.is_integer(each.type)
    }
    is_nested = any(pa.types.is_nested(field.type) for field in schema)
    return RawTable(blocks(), notes, kinds, has_nulls=True, columns_can_grow=is_nested)


def _flatten(name: str, cells: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    if pa.types.is_struct(cells.type):
        for field, child in zip(cells.type, cells.flatten(), strict=True):
            yield from _flatten(f"{name}.{field.name}", child)
    elif isinstance(cells.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        lengths = pc.list_value_length(cells)
        longest = pc.max(lengths).as_py() or 0
        check_width(longest, f"column {quoted(name)}")
        for index in range(longest):
            item = pc.list_element(pc.if_else(pc.greater(lengths, index), cells, None), index)
            yield from _flatten(f"{name}.{index + 1}", item)
    else:
        yield name, cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
