"""Encoders from one column of a feature table to numbers. Their fields are JSON values, so none is ever pickled.

Every `transform` takes a column from `combine_column` and a description of it for messages, and returns
`[row_count, width]` values of about unit scale. A missing cell becomes zeros.
"""

import logging
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.preprocessing import QuantileTransformer, StandardScaler, normalize

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.node_index import as_text, format_value
from dlsm.engine.io.readers.cell_values import parse_booleans, parse_dates, parse_numbers

log = logging.getLogger("dlsm")

MAX_COLUMN_WIDTH = 1024  # Of a category or text column.
QUANTILE_COUNT = 65
SAMPLE_SIZE = 2000  # Cells from which the kind of a column is inferred.
MIN_PARSED_FRACTION = 0.9
MAX_SMALL_CATEGORY_COUNT = 64  # Up to this many values, even one that occurs once is a category.
MIN_TEXT_TOKEN_COUNT = 1.5  # The mean per cell.
TOKEN_PATTERN = r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+"  # A word, or one character of a script without spaces.
ScalarKind = Literal["number", "date"]
SCALAR_PARSERS = {"number": parse_numbers, "date": parse_dates}


@dataclass(frozen=True)
class ScalarEncoder:
    """Maps numbers or dates to their standardized quantiles, so that neither the scale nor outliers matter."""

    kind: ScalarKind
    european_notation: bool | None  # A decimal comma, or the day before the month. None if no cell depended on it.
    quantiles: list[float]
    mean: float
    deviation: float

    @classmethod
    def fit(cls, kind: ScalarKind, column: pa.Array, description: str) -> Self:
        """Fit a column with at least one value of `kind`."""
        values, european_notation = _parse_scalars(kind, column, description, None)
        values = values[~np.isnan(values), None]
        quantiles = np.quantile(values, np.linspace(0, 1, QUANTILE_COUNT)).tolist()
        scaler = StandardScaler().fit(_rank_values(values, quantiles))
        return cls(kind, european_notation, quantiles, float(scaler.mean_[0]), float(scaler.scale_[0]))

    def transform(self, column: pa.Array, description: str) -> np.ndarray:
        """See the module."""
        values, _ = _parse_scalars(self.kind, column, description, self.european_notation)
        _warn_unparsed_cells(column, values, description, f"{self.kind}s")
        return np.nan_to_num((_rank_values(values[:, None], self.quantiles) - self.mean) / self.deviation)

    def describe(self) -> str:
        """Return how the column is read, for the log."""
        notations = {"number": " with a decimal comma", "date": " with the day first"}
        return f"{self.kind}s{notations[self.kind] if self.european_notation else ''}"


@dataclass(frozen=True)
class BooleanEncoder:
    """Maps true to 1 and false to -1."""

    kind: Literal["boolean"]

    def transform(self, column: pa.Array, description: str) -> np.ndarray:
        """See the module."""
        values = parse_booleans(column)
        _warn_unparsed_cells(column, values, description, "booleans")
        return np.nan_to_num(values)[:, None]

    def describe(self) -> str:
        """Return how the column is read, for the log."""
        return "booleans"


@dataclass(frozen=True)
class CategoryEncoder:
    """One-hot encodes the most frequent values, in lowercase. Any other value becomes zeros."""

    kind: Literal["category"]
    categories: list[str]

    def transform(self, column: pa.Array, description: str) -> csr_array:
        """See the module. Arrow finds the codes, since `OneHotEncoder` needs a Python string for each cell."""
        codes = pc.index_in(pc.utf8_lower(as_text(column)), pa.array(self.categories, pa.large_string()))
        codes = codes.fill_null(-1).to_numpy()
        rows = np.flatnonzero(codes >= 0)
        return csr_array((np.ones(len(rows)), (rows, codes[rows])), shape=(len(column), len(self.categories)))

    def describe(self) -> str:
        """Return how the column is read, for the log."""
        return f"{len(self.categories):,} categories"


@dataclass(frozen=True)
class TextEncoder:
    """TF-IDF of hashed words. Buckets that no fitted cell used are omitted, since training never sees them."""

    kind: Literal["text"]
    buckets: list[int]
    inverse_frequencies: list[float]

    @classmethod
    def fit(cls, column: pa.Array) -> Self:
        """Fit a column with at least one word."""
        counts = _hash_words(column.drop_null())
        buckets = np.unique(counts.indices)
        return cls("text", buckets.tolist(), TfidfTransformer().fit(counts).idf_[buckets].tolist())

    def transform(self, column: pa.Array, description: str) -> csr_array:
        """See the module."""
        return normalize((_hash_words(column)[:, self.buckets] * np.array(self.inverse_frequencies)).tocsr())

    def describe(self) -> str:
        """Return how the column is read, for the log."""
        return f"text, hashed to {len(self.buckets):,} features"


@dataclass(frozen=True)
class VectorEncoder:
    """Standardizes each element of lists of one length."""

    kind: Literal["vector"]
    means: list[float]
    deviations: list[float]

    @classmethod
    def fit(cls, column: pa.Array, description: str) -> Self:
        """Fit a column without missing cells. Raise `DlsmError` unless its lists have one length."""
        scaler = StandardScaler().fit(_stack_lists(column, max(1, len(column[0])), description))
        return cls("vector", np.nan_to_num(scaler.mean_).tolist(), np.nan_to_num(scaler.scale_, nan=1).tolist())

    def transform(self, column: pa.Array, description: str) -> np.ndarray:
        """See the module. Raise `DlsmError` for a list of another length."""
        return np.nan_to_num((_stack_lists(column, len(self.means), description) - self.means) / self.deviations)

    def describe(self) -> str:
        """Return how the column is read, for the log."""
        return f"lists of {len(self.means):,} numbers"


ColumnEncoder = ScalarEncoder | BooleanEncoder | CategoryEncoder | TextEncoder | VectorEncoder


def fit_column_encoder(column: pa.Array, description: str) -> ColumnEncoder | None:
    """Infer the kind of a column and fit its encoder. Return None if it is empty, or no category recurs."""
    cells = column.drop_null()
    if not len(cells):
        return None
    if pa.types.is_large_list(cells.type):
        return VectorEncoder.fit(cells, description)
    sample = cells.take(np.linspace(0, len(cells) - 1, min(len(cells), SAMPLE_SIZE), dtype=np.int64))
    if pa.types.is_floating(cells.type):
        return ScalarEncoder.fit("number", cells, description) if pc.any(pc.is_finite(cells)).as_py() else None
    # Digits with a leading zero, such as a postal code, are an identifier.
    is_code = pc.mean(pc.match_substring_regex(sample, r"^0\d+$")).as_py() > 1 - MIN_PARSED_FRACTION
    kinds: list[ScalarKind] = ["date"] if is_code else ["number", "date"]
    for kind in kinds:
        parsed_fraction = max(np.mean(~np.isnan(SCALAR_PARSERS[kind](sample, flag))) for flag in (False, True))
        if parsed_fraction >= MIN_PARSED_FRACTION:
            return ScalarEncoder.fit(kind, cells, description)
    if not np.isnan(parse_booleans(cells)).any():
        return BooleanEncoder("boolean")

    values, counts = pc.utf8_lower(cells).value_counts().flatten()
    has_few_values = len(values) <= min(MAX_SMALL_CATEGORY_COUNT, len(cells) / 2)
    has_tag_lists = pc.mean(pc.match_substring(sample, "|")).as_py() > 1 - MIN_PARSED_FRACTION
    if (_hash_words(sample).nnz >= MIN_TEXT_TOKEN_COUNT * len(sample) and not has_few_values) or has_tag_lists:
        encoder = TextEncoder.fit(cells)
        return encoder if encoder.buckets else None
    table = pa.table({"value": values, "count": counts})
    if len(values) > MAX_SMALL_CATEGORY_COUNT:
        table = table.filter(pc.greater(counts, 1))
    categories = table.sort_by([("count", "descending"), ("value", "ascending")])["value"][:MAX_COLUMN_WIDTH]
    return CategoryEncoder("category", categories.to_pylist()) if len(categories) else None


def _parse_scalars(
    kind: str, column: pa.Array, description: str, european_notation: bool | None
) -> tuple[np.ndarray, bool | None]:
    """Return the values and their notation. For None, choose the notation under which more cells parse."""
    if pa.types.is_large_list(column.type):
        raise DlsmError(f"{description} holds lists; expected {kind}s, as in training.")
    values = SCALAR_PARSERS[kind](column, bool(european_notation))
    if european_notation is not None:
        return values, european_notation
    european_values = SCALAR_PARSERS[kind](column, True)
    if np.isnan(european_values).sum() < np.isnan(values).sum():
        return european_values, True
    if np.array_equal(values, european_values, equal_nan=True):
        return values, None
    if kind == "date" and np.array_equal(np.isnan(values), np.isnan(european_values)):
        example = format_value(column[int(np.nanargmax(np.abs(values - european_values)))])
        log.warning(
            "%s: the day and the month of dates such as %s are ambiguous; reading the month first. "
            "Write YYYY-MM-DD if that is wrong.",
            description,
            example,
        )
    return values, False


def _rank_values(values: np.ndarray, quantiles: list[float]) -> np.ndarray:
    """Map `[row_count, 1]` values to [0, 1], keeping NaN. A transformer fitted to quantiles has those quantiles."""
    return QuantileTransformer(n_quantiles=len(quantiles)).fit(np.array(quantiles)[:, None]).transform(values)


def _warn_unparsed_cells(column: pa.Array, values: np.ndarray, description: str, expected: str) -> None:
    cells = column.filter(np.isnan(values)).drop_null()
    if len(cells):
        example = format_value(cells[0])
        log.warning(
            "%s: %d cells, such as %s, are not %s and count as missing.", description, len(cells), example, expected
        )


def _hash_words(column: pa.Array) -> csr_array:
    vectorizer = HashingVectorizer(
        n_features=MAX_COLUMN_WIDTH, token_pattern=TOKEN_PATTERN, alternate_sign=False, binary=True, norm=None
    )
    return csr_array(vectorizer.transform(cell.as_py() or "" for cell in as_text(column)))


def _stack_lists(column: pa.Array, length: int, description: str) -> np.ndarray:
    """Return float64 `[row_count, length]`, with NaN for a missing list and for an element that is not finite."""
    matrix = np.full((len(column), length), np.nan)
    if len(cells := column.drop_null()):
        if not pa.types.is_large_list(cells.type) or (pc.list_value_length(cells).to_numpy() != length).any():
            raise DlsmError(f"{description} has a cell that is not a list of {length} numbers; expected one length.")
        values = cells.flatten().to_numpy(zero_copy_only=False).reshape(-1, length)
        matrix[column.is_valid().to_numpy(zero_copy_only=False)] = np.where(np.isfinite(values), values, np.nan)
    return matrix
