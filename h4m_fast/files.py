"""Read one series from a plain CSV file.

pandas does the parsing. This module decides whether there is a header, which column is the
signal and which way time runs, and it refuses the files that pandas would misread.
"""

from __future__ import annotations

import csv
import io
import os
import re
import warnings
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from h4m_fast.errors import DataError, H4MWarning

_Kind = Literal["number", "date", "word", "empty"]

_HEAD_ROWS = 200
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"]
_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "vertical bars"}
_EXTRA_ROWS = "remove any title, unit or total rows"
_DECIMAL_COMMAS = "write numbers with a decimal point and no thousands separator"

# Loose on purpose: a column of "$1,200" or "3.5 mV" must be taken for the signal and refused,
# or another column would be fitted in its place.
_NUMBER = re.compile(r"(?:[A-Z]{3} )?\W*\d[\d\s.,'\u2019]*(?:[eEdD][+-]?\d+)?\D{0,5}$")
# "#DIV/0!" or "about 2.5" on the first line is a damaged sample, not a header.
_DAMAGED = re.compile(r"#[A-Z/0]+[!?]$|(?:.* )?-?\d+[.\uff0e]\d+$|[+-]?[iI]nf$")
_DATE = re.compile(
    r"\d+[-/:]\d|\d+\.\d+\.\d{2}(?:\d\d)?\b|\d{4}[ -]?[QMW]\d|Q\d[ -]\d|(?:\w+,? )?(?:\d+\w*\W+)?"
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+\d",
    re.IGNORECASE,
)
_TIME_NAME = re.compile(
    r"time|date|(?<![a-z])(?:t|seconds?|day|week|month|quarter|year|index|id|sample)(?![a-z])",
    re.IGNORECASE,
)


def read_column(path: str | os.PathLike[str], column: str | None = None) -> pd.Series:
    """Read one numeric column of a comma-separated UTF-8 file.

    Parameters
    ----------
    path : path-like
        The file. Its header row is optional.
    column : str, optional
        The column's name, or its position counted from 1. By default, the only numeric
        column that is not time or an index.

    Returns
    -------
    pandas.Series
        The samples as float64, oldest first, with NaN for an empty cell. It carries the
        column's name, or its position where the file has no header.

    Raises
    ------
    DataError
        If the file is not plain CSV, the column is unclear, or a cell is not a number.
    OSError
        If the file cannot be read.
    """
    content = Path(path).read_bytes()
    try:
        return _signal(_parse(content), column)
    except UnicodeDecodeError:
        raise DataError(f"{path}: not UTF-8 text; save it as CSV with UTF-8 encoding") from None
    except (DataError, csv.Error) as error:
        raise DataError(f"{path}: {error}") from None


# From bytes to a table


def _parse(content: bytes) -> pd.DataFrame:
    """Return the file's cells, indexed by line number, without the header and empty rows."""
    head = _head(content)
    first = head[0][1]
    header = _is_header(first, [cells for _, cells in head[1:]])
    if header and len(head) == 1:
        raise DataError("there is a header but no data")
    skipped = head[header][0] - 1
    try:
        table = pd.read_csv(
            io.BytesIO(content),
            names=range(len(first)),
            skiprows=skipped,
            skip_blank_lines=False,  # so that rows keep their line numbers
            skipinitialspace=True,
            na_values=_MISSING,
            keep_default_na=False,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        raise DataError(f"not plain CSV: {str(error).split('C error: ')[-1].strip()}") from None
    table.index += skipped + 1
    table.columns = [(header and name.strip()) or str(i + 1) for i, name in enumerate(first)]
    return _without_empty_rows(table, content)


def _head(content: bytes) -> list[tuple[int, list[str]]]:
    """Return (line, cells) for the first rows that hold anything, if they are plain CSV."""
    if b"\0" in content:
        raise DataError("not UTF-8 text (binary or UTF-16); save it as CSV with UTF-8 encoding")
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", newline="")
    rows = enumerate(csv.reader(text, skipinitialspace=True), start=1)
    head = list(islice((row for row in rows if _is_filled(row[1])), _HEAD_ROWS))
    if not head:
        raise DataError("the file is empty")

    for mark, name in _SEPARATORS.items():
        if sum(any(mark in cell.strip() for cell in cells) for _, cells in head) > len(head) / 2:
            raise DataError(
                f"columns are separated by {name}; save it with commas between columns "
                "and decimal points in numbers"
            )
    first_line, first = head[0]
    for line, cells in head:
        # pandas would take the surplus cells for an index and shift the columns.
        if len(cells) > len(first):
            raise DataError(
                f"line {line} has {len(cells)} cells but line {first_line} has {len(first)}; "
                f"{_EXTRA_ROWS}, name every column, and {_DECIMAL_COMMAS}"
            )
    return head


def _is_filled(cells: list[str]) -> bool:
    # A lone "" is how pandas writes a missing sample in a file of one column.
    return cells == [""] or any(cell.strip() for cell in cells)


def _is_header(first: list[str], below: list[list[str]]) -> bool:
    """Tell whether the first row names the columns."""
    kinds = [_kind(cell) for cell in first]
    if "word" in kinds and "number" not in kinds:
        return True
    if kinds[0] == "empty" and first[1:] == [str(i) for i in range(len(first) - 1)] != []:
        return True  # pandas' header for unnamed columns
    return any(
        kind == "word" and _usual_kind([row[i] for row in below if i < len(row)]) != "word"
        for i, kind in enumerate(kinds)
    )


def _without_empty_rows(table: pd.DataFrame, content: bytes) -> pd.DataFrame:
    """Drop blank lines, which pandas cannot tell from rows of missing samples."""
    unfilled = table.index[table.isna().all(axis=1)]
    if unfilled.empty:
        return table
    lines = content.splitlines()
    empty = [line for line in unfilled if not lines[line - 1].strip(b", \t")]
    table = table.drop(index=empty)
    if empty and not table.empty and empty[0] < table.index[-1]:
        _warn(f"skipped empty rows, the first on line {empty[0]}; write NaN for a missing sample")
    return table


# What cells and columns hold


def _kind(cell: str) -> _Kind:
    cell = cell.strip()
    if cell in _MISSING:
        return "empty"
    if _DATE.match(cell):
        return "date"
    return "number" if _NUMBER.match(cell) or _DAMAGED.match(cell) else "word"


def _usual_kind(cells: list[str]) -> _Kind:
    counts = Counter(kind for kind in map(_kind, cells) if kind != "empty")
    return counts.most_common(1)[0][0] if counts else "empty"


def _column_kind(cells: pd.Series) -> _Kind:
    filled = cells.dropna()
    spread = filled.iloc[:: len(filled) // _HEAD_ROWS + 1]
    return _usual_kind([str(cell) for cell in spread])


def _is_clock(cells: pd.Series) -> bool:
    """Tell whether a numeric column is obviously time or an index."""
    values = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=float)
    values = values[np.isfinite(values)]
    if len(values) < 3:
        return False
    steps = np.diff(values) * np.sign(values[-1] - values[0])
    if _TIME_NAME.search(str(cells.name)):
        return bool(steps.min() >= 0 and steps.max() > 0)
    # Times that were rounded for printing are only roughly even.
    return bool(steps.min() > 0 and steps.max() <= 2.5 * steps.min())


# From a table to the signal


def _signal(table: pd.DataFrame, name: str | None) -> pd.Series:
    """Choose the column, convert it to numbers and put it in time order."""
    columns = [cells for _, cells in table.items()]
    kinds = [_column_kind(cells) for cells in columns]
    numeric = [i for i, kind in enumerate(kinds) if kind == "number"]
    clocks = [
        i
        for i, kind in enumerate(kinds)
        if kind == "date" or (i in numeric and _is_clock(columns[i]))
    ]
    if name is not None:
        chosen = _named_column(list(table.columns), name)
    elif len(columns) == 1 and not clocks:
        chosen = 0
    else:
        chosen = _only_candidate(table, [i for i in numeric if i not in clocks])

    values = _numbers(columns[chosen])
    if values.isna().all():
        raise DataError(f"column {values.name!r} is empty")
    clock = next((i for i in clocks if i != chosen), None)
    if clock is not None and _runs_backwards(columns[clock], kinds[clock]):
        _warn(f"column {columns[clock].name!r} runs newest first; read oldest first")
        values = values[::-1]
    return values.reset_index(drop=True)


def _named_column(names: list[str], name: str) -> int:
    """Find a column by its exact name, by its name in any case, or by its position."""
    matches = [i for i, other in enumerate(names) if other == name] or [
        i for i, other in enumerate(names) if name.casefold() in (other.casefold(), str(i + 1))
    ]
    if not matches:
        raise DataError(f"no column {name!r}; the columns are {_listed(names)}")
    if len(matches) > 1:
        positions = " or ".join(str(i + 1) for i in matches)
        raise DataError(f"several columns are named {name!r}; choose by position: {positions}")
    return matches[0]


def _only_candidate(table: pd.DataFrame, candidates: list[int]) -> int:
    names = list(table.columns)
    if not candidates:
        raise DataError(
            f"found no column of numbers other than time or an index among {_listed(names)}; "
            "choose one with --column"
        )
    if len(candidates) > 1:
        # Without a header, "1,5" is two whole numbers or one with a decimal comma.
        split = names == ["1", "2"] and all(dtype.kind == "i" for dtype in table.dtypes)
        raise DataError(
            f"several columns could be the signal: {_listed([names[i] for i in candidates])}; "
            "choose one with --column" + (f", or {_DECIMAL_COMMAS}" if split else "")
        )
    return candidates[0]


def _numbers(cells: pd.Series) -> pd.Series:
    """Convert a column to float64, naming the line of the first cell that is no number."""
    if cells.dtype.kind not in "iuf":
        text = cells.astype(str).str.strip()
        cells = text.where(cells.notna() & ~text.isin(_MISSING))
    values = pd.to_numeric(cells, errors="coerce").astype(float)
    bad = cells[cells.notna() & ~np.isfinite(values)]
    if not bad.empty:
        raise _bad_cell(bad, "a finite number")
    return values


def _bad_cell(bad: pd.Series, expected: str) -> DataError:
    """Describe the first of these cells, with the likeliest remedy."""
    cell = str(bad.iloc[0])
    if re.search(r"\d +[-+.\d]", cell):
        remedy = f"separate columns with commas, not spaces, and {_DECIMAL_COMMAS}"
    elif re.search(r"\d[,'\u2019\s]\d", cell):
        remedy = _DECIMAL_COMMAS
    elif _kind(cell) == "number":
        remedy = "write plain numbers such as -1234.5, and leave a missing sample empty"
    else:
        remedy = f"{_EXTRA_ROWS}, and leave a missing sample empty"
    return DataError(
        f"line {bad.index[0]}: {cell[:60]!r} in column {bad.name!r} is not {expected}; {remedy}"
    )


def _runs_backwards(clock: pd.Series, kind: _Kind) -> bool:
    """Tell whether time runs newest first, and refuse rows that are not samples in time."""
    clock = clock.dropna()
    if clock.dtype.kind not in "iuf":
        # A "Total" row holds a perfectly good number in the signal's column.
        words = clock[~clock.str.contains(r"\d")]
        if not words.empty:
            raise _bad_cell(words, "a time")
    if kind == "number":
        readings = [pd.to_numeric(clock, errors="coerce").dropna()]
    else:
        # 01/02/2024 may be either date; whichever reading is in order settles it.
        spread = clock.iloc[:: len(clock) // _HEAD_ROWS + 1]
        readings = [
            pd.to_datetime(spread, format="mixed", dayfirst=dayfirst, errors="coerce", utc=True)
            for dayfirst in (False, True)
        ]
        readings = [times for times in readings if times.notna().all()]
    if not readings or any(times.is_monotonic_increasing for times in readings):
        return False
    if any(times.is_monotonic_decreasing for times in readings):
        return True
    _warn(f"column {clock.name!r} is not in time order; the rows were read as they stand")
    return False


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))


def _warn(message: str) -> None:
    warnings.warn(message, H4MWarning, stacklevel=2)
