"""Text fields that a spreadsheet would execute. Quoting does not prevent that, and an escape would change the id."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.node_index import format_value
from dlsm.engine.io.writers.delimited import is_text
from dlsm.engine.io.writers.formats import DELIMITERS
from dlsm.engine.storage.paths import StrPath

FORMULA_PREFIX_PATTERN = r"^\s*[-+=@]"
INERT_PATTERN = r"^([-+][\d.]*([eE][-+]?\d+)?|@[\pL\pN_]*)$"  # Signed numbers and @handles can call no function.


def find_formula(columns: Iterable[pa.Array]) -> str | None:
    """Return the first text field of `columns` that a spreadsheet would execute, if there is one."""
    for column in filter(is_text, columns):
        candidates = column.filter(pc.match_substring_regex(column, FORMULA_PREFIX_PATTERN))
        formulas = candidates.filter(pc.invert(pc.match_substring_regex(candidates, INERT_PATTERN)))
        if len(formulas):
            return str(formulas[0].as_py())
    return None


def check_no_formulas(path: StrPath, columns: Iterable[pa.Array]) -> None:
    """Raise `DlsmError` if `path` names a delimited format and `columns` contain a formula."""
    name = Path(path).name
    if name.lower().endswith(tuple(DELIMITERS)) and (formula := find_formula(columns)) is not None:
        raise DlsmError(
            f"A spreadsheet would execute the field {format_value(formula)} in {name} as a formula; write .parquet, "
            "or pass `allow_formulas=True` if no spreadsheet will open the file."
        )
