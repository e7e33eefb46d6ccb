"""Splitting delimited text into fields.

The standard `csv` module is not used: its field size limit is global to the process, and it does not report which
fields were quoted.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from dlsm.engine.io.readers.columns import NUMBER

WHITESPACE = " "  # Any run of spaces and tabs.
DELIMITERS = ("\t", ";", ",", "|", WHITESPACE)
CSV_DELIMITERS = (";", ",")  # With other delimiters a malformed quote is a literal, as in `"Weird Al" Yankovic`.
LONG_DELIMITERS = ("::", "->")
SIMPLE_QUOTED_FIELD = r'"([^" \t\r\n]|"")(([^"\t\r\n]|"")*([^" \t\r\n]|""))?"|""'  # No line break or padding.
# A mark that is directly followed by a word, as in `#python`, starts an id.
COMMENT = re.compile(r"[ \t]*([#%]+( |$)|[#%][-=*#%]{2}|%%MatrixMarket)")


def detect_delimiter(lines: Sequence[str], candidates: Sequence[str]) -> str:
    """Return the candidate that most lines contain; ties go to the most uniform rows. The last is the default."""
    unquoted_lines = [re.sub(r'"[^"\t]*"|\{[^{}\t]*\}', "x", line).strip(" \n") for line in lines]

    def score_delimiter(delimiter: str) -> tuple[int, int]:
        counts = [line.count(delimiter) for line in unquoted_lines if delimiter in line]
        return len(counts), max(Counter(counts).values(), default=0)

    best = max(candidates[:-1], key=score_delimiter)
    best_count = score_delimiter(best)[0]
    spaced_count = 0
    if WHITESPACE in candidates:
        spaced_count = sum(len(line.split(maxsplit=1)) > 1 for line in unquoted_lines)
        if best == "\t" and spaced_count and _mixes_tabs_and_spaces(unquoted_lines[1:] or unquoted_lines):
            return WHITESPACE
        if 2 * max(best_count, spaced_count) < len(lines):
            for delimiter in LONG_DELIMITERS:
                if 2 * score_delimiter(delimiter)[0] > len(lines):
                    return delimiter
    return best if best_count and (2 * best_count >= len(lines) or best_count >= spaced_count) else candidates[-1]


def split_row(text: str, start: int, delimiter: str, column_count: int) -> tuple[list[str], int]:
    """Return the fields of the row at offset `start` of newline-terminated `text`, and the offset of the next row.

    Spaces around a field are dropped unless they are quoted. Outside CSV, a quoted field spans lines only if the row
    then has `column_count` fields.

    Raises:
        ValueError: A quote in a CSV row is not closed.
    """
    end = text.index("\n", start) + 1
    line = text[start:end]
    if '"' not in line:
        if delimiter == WHITESPACE:
            return re.findall(r"[^ \t\n]+", line), end
        return [field.strip(" \t\n") for field in line.split(delimiter)], end
    fields, row_end = _split_quoted_row(text, start, delimiter)
    if row_end > end and delimiter not in CSV_DELIMITERS and len(fields) != column_count:
        return _split_quoted_row(line, 0, delimiter)[0], end
    return fields, row_end


def normalize_for_arrow(data: bytes, delimiter: str) -> bytes | None:
    """Return lines that pyarrow splits as `split_row` does, or None if they have comments or unusual quotes."""
    if (b"#" in data or b"%" in data) and re.search(rb"\n[ \t]*[#%](?!\w)", b"\n" + data):
        return None
    if b'"' in data:
        escaped = f"\\x{ord(delimiter):02x}"
        unquoted_field = r'[^" \t\n]+' if delimiter == WHITESPACE else f'[^"{escaped}\\n]*'
        rows = f"^(({unquoted_field}|{SIMPLE_QUOTED_FIELD})[{escaped}\\n])*$"
        return data if pc.match_substring_regex(pa.scalar(data), rows).as_py() else None
    if delimiter != WHITESPACE:
        return data
    data = data.replace(b"\t", b" ")
    while b"  " in data:
        data = data.replace(b"  ", b" ")
    return data.replace(b" \n", b"\n").replace(b"\n ", b"\n").lstrip(b" ")


def _split_quoted_row(text: str, offset: int, delimiter: str) -> tuple[list[str], int]:
    pattern = _compile_field_pattern(delimiter)
    fields = []
    while match := pattern.match(text, offset):
        quoted, unquoted = match.groups()
        fields.append(quoted[1:-1].replace('""', '"') if quoted else unquoted.strip(" \t"))
        offset = match.end()
        if text[offset - 1] == "\n":
            return fields, offset
    raise ValueError("a quote is not closed")


@cache
def _compile_field_pattern(delimiter: str) -> re.Pattern[str]:
    """Return a pattern for one field and its terminator. Group 1 is a quoted field and group 2 any other."""
    single_line = r'"(?:[^"\n]++|"")*+"'
    if delimiter == WHITESPACE:
        return re.compile(rf"[ \t]*+(?:({single_line})|([^ \t\n]++))(?:[ \t]*+\n|[ \t]++)")
    escaped = re.escape(delimiter)
    if delimiter in CSV_DELIMITERS:
        return re.compile(rf'[ \t]*+(?:("(?:[^"]++|"")*+")[ \t]*+|(?!")([^{escaped}\n]*+))[{escaped}\n]')
    multi_line = rf'"(?:[^"{escaped}]++|"")*+"'
    return re.compile(rf" *+(?:({single_line}|{multi_line}) *+|([^{escaped}\n]*+))[{escaped}\n]")


def _mixes_tabs_and_spaces(lines: Sequence[str]) -> bool:
    """Return whether uniform rows start with two numbers that tabs alone do not separate, as in some KONECT files."""

    def starts_with_numbers(delimiter: str | None) -> bool:
        rows = [line.split(delimiter, 2)[:2] for line in lines]
        return all(len(row) == 2 and all(NUMBER.fullmatch(field.strip()) for field in row) for row in rows)

    is_uniform = len({len(line.split()) for line in lines}) == 1
    return is_uniform and starts_with_numbers(None) and not starts_with_numbers("\t")
