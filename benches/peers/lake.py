"""Moves files between a folder and the S3 server, and reads Parquet, with pyarrow. Arguments: one of
the functions below, and its own."""

import os
import sys
from importlib import import_module
from typing import Any


def store() -> Any:
    """The keys are in the environment."""
    endpoint = os.environ["TEST_S3"]
    return import_module("pyarrow.fs").S3FileSystem(endpoint_override=endpoint, region="us-east-1")


def upload(folder: str, prefix: str) -> None:
    import_module("pyarrow.fs").copy_files(folder, prefix, destination_filesystem=store())


def take(prefix: str, folder: str) -> None:
    """Downloads the files that are not hidden, and deletes all."""
    files, bucket = import_module("pyarrow.fs"), store()
    for index, entry in enumerate(bucket.get_file_info(files.FileSelector(prefix, recursive=True))):
        if entry.is_file and "/." not in entry.path:
            files.copy_files(entry.path, f"{folder}/{index}.jsonl", source_filesystem=bucket)
    bucket.delete_dir(prefix)


def list_orders(folder: str) -> None:
    """Replaces the Parquet files by a line for each of their orders."""
    paths = [f"{root}/{name}" for root, _, names in os.walk(folder) for name in names]
    with open(f"{folder}/orders.jsonl", "w") as lines:
        for path in (path for path in paths if path.endswith(".parquet")):
            table = import_module("pyarrow.parquet").ParquetFile(path).read()
            if table.num_columns != 8 or any(column.null_count for column in table.columns):
                raise SystemExit(f"{path} lacks values")
            lines.writelines(f"order_id {it}\n" for it in table["order_id"].to_pylist())
            os.remove(path)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
