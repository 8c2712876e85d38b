"""A part is the rows that one update has made. It is written once, as up to five Parquet tables:

rows       time, attempt, step, series, lap, is_current, and the offsets and sizes of its lines
columns    which of the run's columns it has, how many values of each, and from which row on
numbers    their bits, column after column
objects    all other values likewise, as JSON
scattered  the rows of the values, for those columns that skip some
"""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

REAL, INTEGER, FLAG, OBJECT = range(4)

Array = NDArray[Any]

_ROW_COLUMNS = ("time", "attempt", "step", "series", "lap", "is_current")
# What is read at the least for one key.
_GROUP_SIZES = {"numbers": 1 << 15, "scattered": 1 << 15, "objects": 1 << 9}
_RISING = ("row", "step", "column")


class Damaged(Exception):
    """A file of the cache is gone, or is not as it was written."""


class Extent(NamedTuple):
    """What a part has of one series, lap and attempt. Rows that are not current have attempt -1."""

    series: int
    lap: int
    attempt: int
    rows: int
    first_step: int
    last_step: int
    first_time: float
    last_time: float


class Piece(NamedTuple):
    """A column's values in one part: the bits of numbers, or JSON."""

    column: int
    rows: Array
    values: Array


@contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, pa.ArrowException) as error:
        raise Damaged(error) from error


def tables_of(made: dict[str, Any], numbers: dict[Any, int]) -> dict[str, pa.Table]:
    """`made` is from `CacheUpdate`, and `numbers` has the run's number for each of its columns."""
    lines = made["lines"].reshape(-1, 3)
    lines = lines[np.argsort(lines[:, 0], kind="stable")]
    starts = np.searchsorted(lines[:, 0], np.arange(len(made["time"]) + 1)).astype(np.int32)
    rows = {name: made[name] for name in _ROW_COLUMNS} | {
        "is_current": made["is_current"].view(bool),
        "offsets": pa.ListArray.from_arrays(starts, lines[:, 1]),
        "sizes": pa.ListArray.from_arrays(starts, lines[:, 2]),
    }
    tables = {
        "rows": rows,
        "columns": {
            "column": np.array([numbers[name] for name in made["columns"]], np.int32),
            "count": made["counts"],
            "first_row": made["first_rows"],
            "is_object": np.array([name[3] == OBJECT for name in made["columns"]], bool),
        },
        "numbers": {"bits": made["bits"]},
        "objects": {"json": pa.array(made["objects"], pa.large_binary())},
        "scattered": {"row": made["scattered_rows"]},
    }
    return {name: _with_no_nulls(pa.table(columns)) for name, columns in tables.items()}


def _with_no_nulls(table: pa.Table) -> pa.Table:
    """Parquet reads a column faster if it may have none."""
    schema = pa.schema([column.with_nullable(False) for column in table.schema])
    return pa.Table.from_arrays(table.columns, schema=schema)


def _extents_of(made: dict[str, Any]) -> list[Extent]:
    is_placed = np.zeros(len(made["time"]), bool)
    is_placed[made["lines"][::3]] = True
    attempts = np.where(made["is_current"], made["attempt"], -1)
    places = np.stack([made["series"], made["lap"], attempts])[:, is_placed]
    order = np.lexsort(places[::-1])
    places = places[:, order]
    starts = np.flatnonzero(np.diff(places, prepend=-2).any(axis=0))
    if len(starts) == 0:
        return []
    ends = [
        way.reduceat(made[name][is_placed][order], starts).tolist()
        for name in ("step", "time")
        for way in (np.minimum, np.maximum)
    ]
    counts = np.diff(starts, append=len(order)).tolist()
    return list(map(Extent, *places[:, starts].tolist(), counts, *ends))


@dataclass
class Part:
    folder: Path
    name: str
    size: int
    # The bytes of the record that its rows were made from.
    weight: int
    extents: list[Extent]
    # The rows that later parts replace: where each stretch of them starts, and where it ends.
    replaced: list[int] = field(default_factory=list)
    _columns: Sequence[Array] | None = None

    @classmethod
    def write(cls, folder: Path, made: dict[str, Any], numbers: dict[Any, int]) -> "Part":
        weight = int(made["lines"][2::3].sum())
        part = cls(folder, secrets.token_hex(8), len(made["time"]), weight, _extents_of(made))
        for name, table in tables_of(made, numbers).items():
            if table.num_rows == 0 and name != "columns":
                continue
            with part._path(name).open("xb") as file:
                pq.write_table(
                    table,
                    file,
                    row_group_size=_GROUP_SIZES.get(name),
                    use_dictionary=False,
                    column_encoding=dict.fromkeys(_RISING, "DELTA_BINARY_PACKED"),
                    compression="none" if name == "numbers" else "lz4",
                    write_statistics=False,
                    write_page_checksum=True,
                    store_schema=False,
                )
        return part

    def rows(self, names: Sequence[str]) -> dict[str, Array]:
        """These columns, and `is_current`."""
        with reading():
            table = self._read("rows", [*names, "is_current"])
            rows = {name: table[name].to_numpy() for name in table.column_names}
            rows["is_current"] = rows["is_current"] & ~self.is_replaced()
            return rows

    def lines(self) -> tuple[Array, Array]:
        """The rows of the lines that it still stands for, and those lines for `take_back`."""
        with reading():
            table = self._read("rows", ["series", "lap", "step", "offsets", "sizes"])
            offsets, sizes = (table[name].combine_chunks() for name in ("offsets", "sizes"))
            rows = np.repeat(np.arange(self.size), np.diff(offsets.offsets.to_numpy()))
            places = [table[name].to_numpy()[rows] for name in ("series", "lap", "step")]
            lines = np.column_stack([*places, offsets.values.to_numpy(), sizes.values.to_numpy()])
            is_left = ~self.is_replaced()[rows]
            return rows[is_left], lines[is_left]

    def pieces(self, columns: Array) -> list[Piece]:
        """Of those of these columns that it has values of."""
        with reading():
            if self._columns is None:
                self._columns = [one.to_numpy() for one in self._read("columns", None).columns]
            numbers, counts, first_rows, is_object = self._columns
            is_wanted = np.isin(numbers, columns) & (counts > 0)
            values = self._slices("numbers", counts * ~is_object, is_wanted)
            values |= self._slices("objects", counts * is_object, is_wanted)
            rows = self._slices("scattered", counts * (first_rows < 0), is_wanted)
            every_row = np.arange(self.size)
            return [
                Piece(int(numbers[at]), rows.get(at, every_row[first_rows[at] :][: len(own)]), own)
                for at, own in values.items()
            ]

    def is_replaced(self) -> NDArray[np.bool_]:
        is_replaced = np.zeros(self.size, bool)
        for start, end in zip(self.replaced[::2], self.replaced[1::2], strict=True):
            is_replaced[start:end] = True
        return is_replaced

    def _slices(self, name: str, counts: Array, is_wanted: Array) -> dict[int, Array]:
        """By their places in the table of columns. It reads only the groups that they lie in."""
        if len(chosen := np.flatnonzero(is_wanted & (counts > 0))) == 0:
            return {}
        size, ends = _GROUP_SIZES[name], np.cumsum(counts)[chosen]
        starts = ends - counts[chosen]
        first, last = starts // size, (ends - 1) // size
        edges = np.bincount(first, minlength=last[-1] + 2) - np.bincount(last + 1)
        groups = np.flatnonzero(np.cumsum(edges))
        values = self._read(name, None, groups.tolist()).column(0).to_numpy()
        skipped = (first - np.searchsorted(groups, first)) * size
        if len(values) < ends[-1] - skipped[-1]:
            raise Damaged(f"{self._path(name)} lacks values")
        spans = zip(
            chosen.tolist(), (starts - skipped).tolist(), (ends - skipped).tolist(), strict=True
        )
        return {at: values[start:end] for at, start, end in spans}

    def _read(self, name: str, columns: list[str] | None, groups: Sequence[int] = ()) -> pa.Table:
        with pa.OSFile(bytes(self._path(name))) as source:
            file = pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=False)
            groups = groups or range(file.num_row_groups)
            table = file.read_row_groups(groups, columns, use_threads=False)
        if name == "rows" and table.num_rows != self.size:
            raise Damaged(f"{self._path(name)} lacks rows")
        return table

    def _path(self, table: str) -> Path:
        return self.folder / f"{self.name}.{table}.parquet"


class PartInMemory(Part):
    """For rows that no cache keeps."""

    def __init__(self, made: dict[str, Any], numbers: dict[Any, int]) -> None:
        super().__init__(Path(), "", len(made["time"]), 0, [])
        self._tables = tables_of(made, numbers)

    def _read(self, name: str, columns: list[str] | None, groups: Sequence[int] = ()) -> pa.Table:
        table, size = self._tables[name], _GROUP_SIZES.get(name, 0)
        if groups:
            table = pa.concat_tables(table.slice(group * size, size) for group in groups)
        return table.select(columns) if columns else table
