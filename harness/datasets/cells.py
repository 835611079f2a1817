"""The cells of a CSV, TSV or Parquet file, as people save them, and their values as arrays."""

from __future__ import annotations

import collections
import csv
import io
import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from harness.datasets import source
from harness.datasets.labels import fold
from harness.errors import HarnessError

_HEADER_WITHIN = 50  # rows
_SAMPLE = 1_000  # cells that decide whether a column is text
_MISSING = ("", "nan", "na", "n/a", "#n/a", "<na>", "null")
_TRUTH = {"true": 1, "yes": 1, "false": 0, "no": 0}
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
# With MARK between the whole and the fraction, and GROUP between thousands. 1MARK234 could be either.
_GROUPED = r"^[+-]?([1-9]\d{0,2}(GROUP\d{3})+|\d*)(MARK\d*)?([eE][+-]?\d+)?$"
_SHOWS_MARK = r"MARK(\d{1,2}|\d{4,})(\D|$)|(^|[+-])0?MARK\d|(\d{4}|GROUP\d{3})MARK\d|MARK\d+[eE]"


class Text(NamedTuple):
    codes: np.ndarray
    labels: list[str]


class Cells:
    """Columns by their place, since names may repeat. ``rows`` numbers the rows as the user's tools do."""

    def __init__(self, path: Path, names: Sequence[str], table: pa.Table, rows: np.ndarray) -> None:
        self.path, self.names, self.rows = path, [name.strip() for name in names], rows
        self._columns = [_plain(column) for column in table.columns]
        self._mark = "."
        self.warnings: list[str] = []
        if not len(rows):
            raise HarnessError(f"{path} holds no transitions: it has no rows below its header.")

    def refuse(self, place: int, index: int, problem: str) -> HarnessError:
        value = self._columns[place][int(index)].as_py()
        missing = value is None or str(value).strip().lower() in _MISSING
        problem = (
            "has no value. Fill it in, or remove its episode." if missing else f"holds {value!r}, {problem}"
        )
        return HarnessError(f"{self.path}: row {self.rows[index]}, column '{self.names[place]}', {problem}")

    def is_text(self, place: int) -> bool:
        """Whether no cell has a digit at its start. A column of numbers with a slip in it is not text."""
        column = self._columns[place]
        if not pa.types.is_string(column.type):
            return False
        seen = {str(cell).strip().lower() for cell in column[:_SAMPLE].drop_null().unique().to_pylist()} - {
            *_MISSING
        }
        numbers = pc.match_substring_regex(pa.array(seen, pa.string()), r"^(\[|\W{0,2}\d)")
        return bool(seen - _TRUTH.keys()) and not pc.any(numbers).as_py()

    def is_worded(self, place: int) -> bool:
        """Whether some cell is text that is no number."""
        column = self._columns[place]
        if not pa.types.is_string(column.type):
            return False
        plain = pc.replace_substring(_tidy(column[:_SAMPLE]), ",", ".")
        return not pc.all(pc.match_substring_regex(plain, _NUMBER)).as_py()

    def find_decimal_mark(self, places: Iterable[int]) -> None:
        """One mark serves the whole file, so that a column of 1,234 alone takes its sense from the others."""
        columns = {
            p: c for p in places if pa.types.is_string((c := self._columns[p]).type) and not _is_list(c)
        }
        commas = [p for p, column in columns.items() if pc.any(pc.match_substring(column, ",")).as_py()]
        if not commas:
            return
        for mark in ",.":
            shows = _spelled(_SHOWS_MARK, mark)
            if any(pc.any(pc.match_substring_regex(columns[p], shows)).as_py() for p in (*commas, *columns)):
                self._mark = mark
                return
        index = pc.index(pc.match_substring(columns[commas[0]], ","), True).as_py()
        raise self.refuse(commas[0], index, "whose comma may be a decimal mark or not. Save it without one.")

    def numbers(self, place: int) -> np.ndarray:
        """float64 [rows, values in a cell]: a cell may hold a list."""
        column, width, mark = self._columns[place], 1, self._mark
        if column.null_count:
            raise self.refuse(place, pc.index(column.is_null(), True).as_py(), "")
        if _is_list(column):
            column, mark = pc.split_pattern_regex(pc.utf8_trim(column, "[] \r\n"), r"[\s,\[\]]+"), "."
        while pa.types.is_nested(column.type) and not pa.types.is_struct(column.type):
            lengths = pc.list_value_length(column).to_numpy()
            if (wrong := (lengths != lengths[0]) | (lengths == 0)).any():
                problem = f"but the first row has {lengths[0]} values there. Give each row as many."
                raise self.refuse(place, wrong.argmax() // width, problem)
            column, width = pc.list_flatten(column), width * int(lengths[0])
        if pa.types.is_string(column.type):
            values = _parse(column, mark)
        elif pa.types.is_temporal(column.type) or pa.types.is_nested(column.type):
            raise self.refuse(place, 0, "which is not a number.")
        else:
            values = column.cast(pa.float64(), safe=False).to_numpy()
        if not (fine := np.abs(values) <= np.finfo(np.float32).max).all():
            problem = "which is not a finite number. Give the number alone, with no unit or note."
            raise self.refuse(place, fine.argmin() // width, problem)
        return values.reshape(-1, width)

    def flags(self, place: int) -> np.ndarray:
        text = self.text(place)
        known = _TRUTH | {"1.0": 1, "0.0": 0, "t": 1, "f": 0, "y": 1, "n": 0}
        values = np.array([known.get(fold(label.replace(",", ".")), -1) for label in text.labels])[text.codes]
        if values.min() < 0:
            raise self.refuse(place, values.argmin(), "but a flag must be 0 or 1, or true or false.")
        return values == 1

    def text(self, place: int, announce: bool = False) -> Text:
        """Spellings that differ only as `fold` allows are one label, spelled as most of them are."""
        codes, spellings = self.distinct(place)
        counts, groups = np.bincount(codes), collections.defaultdict[str, list[int]](list)
        for code, spelling in enumerate(spellings):
            groups[fold(spelling)].append(code)
        renumbered, labels = np.zeros(len(spellings), np.int64), list[str]()
        for _, group in sorted(groups.items()):
            renumbered[group] = len(labels)
            labels.append(spellings[max(group, key=counts.__getitem__)])
            if announce and len(group) > 1:
                listed = " and ".join(repr(spellings[code]) for code in group)
                self.warnings.append(f"In '{self.names[place]}', {listed} are read as {labels[-1]!r}.")
        return Text(renumbered[codes], labels)

    def ids(self, place: int) -> np.ndarray:
        """A number for each row. Real ids can differ in case alone, so close spellings stay apart."""
        codes, spellings = self.distinct(place)
        plain = pc.utf8_lower(pc.utf8_normalize(pa.array(spellings), "NFKD"))
        plain = pc.replace_substring_regex(plain, r"\p{Mn}|\s|\.$", "").dictionary_encode().indices.to_numpy()
        if (counts := np.bincount(plain)).max() > 1:
            first, second = np.flatnonzero(plain == counts.argmax())[:2]
            self.warnings.append(
                f"In '{self.names[place]}', {spellings[first]!r} and {spellings[second]!r} are read as "
                "different episodes. If they are one, spell them alike."
            )
        return codes

    def distinct(self, place: int) -> tuple[np.ndarray, list[str]]:
        """A number for each row, in order of first appearance, and the text that each stands for."""
        column = self._columns[place]
        if pa.types.is_nested(column.type):
            raise self.refuse(place, 0, "but one value is needed there.")
        column = pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))
        values = column.unique()
        codes = pc.index_in(column, values).to_numpy()
        if (missing := pc.is_in(pc.utf8_lower(values), pa.array(_MISSING)).to_numpy(False)).any():
            raise self.refuse(place, missing[codes].argmax(), "")
        return codes, values.to_pylist()

    def times(self, place: int) -> np.ndarray | None:
        """Dates and times as numbers that keep their order. None unless they are written year first."""
        column = self._columns[place]
        if pa.types.is_string(column.type):
            column = pc.replace_substring(pc.utf8_trim_whitespace(column), "/", "-")
            zoned = pc.match_substring_regex(column[:1], r":\d\d(\.\d+)?(Z|[+-][\d:]+)$")[0].as_py()
        elif pa.types.is_temporal(column.type):
            zoned = getattr(column.type, "tz", None)
        else:
            return None
        try:
            stamps = column.cast(pa.timestamp("ns", "UTC" if zoned else None))
        except pa.ArrowException:
            return None
        return None if stamps.null_count else stamps.cast(pa.int64()).to_numpy()


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Parquet's several kinds of text as one."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return column.cast(
        pa.string() if pa.types.is_large_string(kind) or pa.types.is_string_view(kind) else kind
    )


def _is_list(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) and (column[0].as_py() or "").lstrip().startswith("[")


def _spelled(pattern: str, mark: str) -> str:
    return pattern.replace("MARK", f"[{mark}]").replace("GROUP", "[.]" if mark == "," else ",")


def _tidy(column: pa.ChunkedArray) -> pa.ChunkedArray:
    column = pc.replace_substring(pc.utf8_normalize(column, "NFKC"), "\N{MINUS SIGN}", "-")
    return pc.replace_substring_regex(pc.utf8_trim_whitespace(column), r"(\d) (\d{3})", r"\1\2")


def _parse(column: pa.ChunkedArray, mark: str) -> np.ndarray:
    """Strings as float64, with NaN for those that are not numbers."""
    group = "." if mark == "," else ","
    if not pc.any(pc.match_substring(column, group)).as_py():
        try:
            return (column if mark == "." else pc.replace_substring(column, ",", ".")).cast("f8").to_numpy()
        except pa.ArrowInvalid:
            pass  # the slower way below mends what it can, and finds the row
    values = column.unique()
    text = pc.utf8_lower(_tidy(values))
    for word, digit in _TRUTH.items():
        text = pc.if_else(pc.equal(text, word), str(digit), text)
    fine = pc.match_substring_regex(text, _spelled(_GROUPED, mark))
    text = pc.replace_substring(pc.replace_substring(text, group, ""), mark, ".")
    text = pc.if_else(pc.and_(fine, pc.match_substring_regex(text, _NUMBER)), text, "nan")
    return text.cast("f8").take(pc.index_in(column, values)).to_numpy()


def read_parquet(path: Path) -> Cells:
    files = list(path.rglob("*.parquet")) if path.is_dir() else [path]
    sizes = [pyarrow.parquet.read_metadata(file) for file in files]
    source.check_memory(path, "the table", sum(16 * size.num_rows * size.num_columns for size in sizes))
    table = pyarrow.parquet.read_table(path).flatten()
    return Cells(path, table.column_names, table, np.arange(len(table)))


def read_text(path: Path, expected: Callable[[str], bool]) -> Cells:
    """The header is the row with the most ``expected`` names, under whichever separator gives the most."""
    source.check_memory(path, "the table", 3 * path.stat().st_size)
    try:
        with io.TextIOWrapper(pa.input_stream(path), "utf-8-sig", newline="") as file:
            head = list(itertools.islice(file, _HEADER_WITHIN))
    except UnicodeDecodeError as error:
        raise _not_utf8(path) from error
    names, separator, above = max(
        _rows(head),
        key=lambda row: (sum(map(expected, row[0])), sum(map(_is_word, row[0]))),
        default=([], "", 0),
    )
    if sum(map(_is_word, names)) < 2:
        raise HarnessError(
            f"{path} has no header. A table needs a row of column names, with commas, "
            "semicolons or tabs between."
        )
    odd: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        odd.append(row)
        return "error" if row.text.strip(f" \t`{separator}") else "skip"

    places = [str(place) for place in range(len(names))]
    try:
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(
                use_threads=False, skip_rows=above, column_names=places, block_size=1 << 24
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if "UTF8" in str(error):
            raise _not_utf8(path) from error
        if odd and "columns, got" in str(error):
            raise HarnessError(
                f"{path}: row {odd[-1].number} has {odd[-1].actual_columns} cells, but the header has "
                f"{len(names)}: {odd[-1].text[:80]!r}. Mend or remove it, and quote cells that hold "
                f"{separator!r}."
            ) from error
        if len(head) > above:
            raise
        table = pa.table({})
    rows = np.delete(above + 1 + np.arange(len(table) + len(odd)), [row.number - above - 1 for row in odd])
    filled = np.zeros(len(table), bool)
    for column in table.columns:
        if not filled.all():
            filled |= pc.not_equal(pc.utf8_trim_whitespace(column), "").to_numpy()
    if filled.any() and fold(table[0][int(last := np.flatnonzero(filled)[-1])].as_py()) in (
        "total",
        "totals",
        "sum",
    ):
        raise HarnessError(f"{path}: row {rows[last]} is a row of totals, not a step. Remove it.")
    return Cells(path, names, table if filled.all() else table.filter(filled), rows[filled])


def _rows(head: list[str]) -> Iterable[tuple[list[str], str, int]]:
    for separator in ",;\t|":
        for number, line in enumerate(head, 1):
            yield (
                next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)),
                separator,
                number,
            )


def _is_word(cell: str) -> bool:
    return cell.strip()[:1].isalpha()


def _not_utf8(path: Path) -> HarnessError:
    return HarnessError(f'{path} is not UTF-8 text. Save it as UTF-8: in Excel, that is "CSV UTF-8".')
