"""Prints what DuckDB or pyarrow finds in Parquet files. Arguments: `duckdb` and a query, or `pyarrow`
and a file. An `s3://` path is on the server in TEST_S3."""

import os
import sys

import duckdb
import pyarrow.fs
import pyarrow.parquet
from fsspec.implementations.arrow import ArrowFSWrapper


class Bucket(ArrowFSWrapper):
    """DuckDB's own S3 client would have to be downloaded."""

    protocol = "s3"


def with_duckdb(query):
    keys = {"access_key": "kollector", "secret_key": "kollector-secret", "region": "us-east-1"}
    store = pyarrow.fs.S3FileSystem(endpoint_override=os.environ["TEST_S3"], **keys)
    # Its threads would share one Python file's position, and now and then read each other's bytes.
    one_thread = {"threads": 1, "async_threads": 0}
    database = duckdb.connect(config={"autoinstall_known_extensions": False, **one_thread})
    database.register_filesystem(Bucket(store))
    database.execute("SET TimeZone = 'UTC'")
    for row in database.execute(f"SELECT COLUMNS(*)::text FROM ({query})").fetchall():
        print(*row, sep="|")


def with_pyarrow(path):
    file = pyarrow.parquet.ParquetFile(path)
    table, group = file.read(), file.metadata.row_group(0)
    for index, field in enumerate(table.schema):
        chunk = group.column(index)
        assert chunk.compression == "ZSTD" and chunk.statistics.has_null_count
        print(field.name, field.type, table[index][0].as_py(), sep="|")


os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
{"duckdb": with_duckdb, "pyarrow": with_pyarrow}[sys.argv[1]](sys.argv[2])
