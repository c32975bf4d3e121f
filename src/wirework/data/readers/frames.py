"""Typed tables: pandas frames, Parquet, and the `datasets` library's data sets."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from wirework.data.decode import MAX_BYTES, PIECE, check_size, open_bytes
from wirework.data.readers.extras import refusing, require
from wirework.data.record import Record
from wirework.errors import InputError


def read_rows(rows: Iterable[Any], name: str, features: Any = None) -> Iterator[Record]:
    for number, row in enumerate(rows, 1):
        yield Record.of_row(_with_class_names(row, features), f"{name}, row {number}")


def read_frame(frame: Any, name: str) -> Iterator[Record]:
    if not frame.columns.is_unique:
        raise InputError(f"{name}: two columns are named {frame.columns[frame.columns.duplicated()][0]!r}.")
    if any(index is not None and index not in frame.columns for index in frame.index.names):
        frame = frame.reset_index()
    return read_rows(frame.astype(object).where(frame.notna(), None).to_dict("records"), name)


def read_parquet(path: Path) -> Iterator[Record]:
    parquet = require("pyarrow.parquet", path)
    with open_bytes(path) as content, refusing(f"{path}: is not a whole Parquet file."):
        file = parquet.ParquetFile(content, buffer_size=PIECE, pre_buffer=False)  # or it holds whole columns
        check_size(path, sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups)), MAX_BYTES)
        stated = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        batches = file.iter_batches(64, columns=names, use_threads=False)
        rows = (row for batch in batches for row in batch.to_pylist())
        yield from read_rows(rows, str(path), stated.get("info", {}).get("features"))


def read_dataset(dataset: Any, name: str) -> Iterator[Record]:
    if isinstance(dataset, Mapping):  # a DatasetDict
        if len(dataset) != 1:
            raise InputError(f"{name}: has the splits {', '.join(map(str, dataset))}. Give one of them.")
        (dataset,) = dataset.values()
    return read_rows(dataset.with_format(None), name, dataset.features and dataset.features.to_dict())


def is_saved_dataset(folder: Path) -> bool:
    marks = [["dataset_dict.json"], ["state.json", "dataset_info.json"]]
    return any(all((folder / name).is_file() for name in names) for names in marks)


def read_saved_dataset(folder: Path) -> Iterator[Record]:
    datasets = require("datasets", folder)
    with refusing(f"{folder}: is not a whole saved data set."):
        yield from read_dataset(datasets.load_from_disk(str(folder)), str(folder))


def read_hub(name: str) -> Iterator[Record]:
    """Read the data set that is named as `owner/name`, `owner/name:split` or `owner/name:config:split`."""
    repository, *parts = name.split(":")
    split = parts.pop() if parts else None
    config = parts.pop() if parts else None
    with refusing(
        f"{name}: no such file, and it could not be loaded from the hub. Check the name "
        "(owner/name:config:split) and the network; for a gated set, run `hf auth login`."
    ):
        yield from read_dataset(require("datasets", name).load_dataset(repository, config, split=split), name)


def _with_class_names(value: Any, feature: Any) -> Any:
    """Replace class numbers by the names that the data set's own features give them."""
    if isinstance(feature, list):
        feature = {"_type": "List", "feature": feature[0]}
    if not isinstance(feature, dict) or value is None:
        return value
    if feature.get("_type") == "ClassLabel":
        if isinstance(value, list):  # a Sequence of objects is stored as a list per field
            return [_with_class_names(item, feature) for item in value]
        names = feature["names"]
        return names[value] if 0 <= value < len(names) else None  # test splits hide their labels as -1
    if isinstance(feature.get("_type"), str) and "feature" in feature:
        feature = feature["feature"]
        if isinstance(value, dict):
            return _with_class_names(value, feature)
    if isinstance(value, list):
        return [_with_class_names(item, feature) for item in value]
    if isinstance(value, dict):
        return {key: _with_class_names(item, feature.get(key)) for key, item in value.items()}
    return value
