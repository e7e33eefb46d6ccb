"""Readers of each export format that are independent of the writers."""

import numpy as np
import pandas as pd
from safetensors.numpy import load_file


def decode_text_column(arrays, name):
    """Return the column `name` of an .npz or safetensors file, in either of its two encodings."""
    if name in arrays:
        return arrays[name].tolist()
    data = arrays[f"{name}_utf8"].tobytes()
    offsets = arrays[f"{name}_offsets"]
    return [data[offsets[row] : offsets[row + 1]].decode() for row in range(len(offsets) - 1)]


def read_delimited(source, delimiter):
    """Read a table whose ids are text."""
    id_types = dict.fromkeys(["id", "source", "target"], str)
    return pd.read_csv(source, sep=delimiter, dtype=id_types, keep_default_na=False)


def read_word2vec(path):
    """Parse word2vec text strictly: a header of two counts, then a word and its numbers between single spaces."""
    header, *lines, terminator = path.read_bytes().decode().split("\n")
    row_count, width = map(int, header.split(" "))
    rows = [line.split(" ") for line in lines]
    assert terminator == "" and len(rows) == row_count
    assert rows == [line.split() for line in lines] and {len(row) for row in rows} == {1 + width}
    return [row[0] for row in rows], np.array([row[1:] for row in rows], np.float32)


def read_positions(path):
    """Return the ids and the column `z` of an export."""
    if path.suffix == ".parquet":
        frame = pd.read_parquet(path)
        return frame["id"].tolist(), np.stack(frame["z"])
    if path.suffix in (".tsv", ".csv", ".gz"):
        frame = read_delimited(path, "\t" if ".tsv" in path.suffixes else ",")
        return frame["id"].tolist(), frame.filter(regex="^z_").to_numpy("float32")
    if path.suffix == ".txt":
        return read_word2vec(path)
    arrays = np.load(path) if path.suffix == ".npz" else load_file(path)
    return decode_text_column(arrays, "id"), arrays["z"]
