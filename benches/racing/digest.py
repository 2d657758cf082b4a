"""Prints a digest of a workload's rows: `python -m racing.digest WORKLOAD [OUTPUT]`.

Without OUTPUT, it is that of the right answer, which DuckDB works out from the input. The digest
covers every value of every row, but not the order of rows or columns, or the width of a type.
"""

import sys
from pathlib import Path

import duckdb

from racing.measure import visible_files
from racing.peers import duckdb_rows
from racing.setup import dataset
from racing.table_peers import live_files
from racing.workloads import WORKLOADS, Workload


def written(work: Workload, output: Path, columns: list[str]) -> str:
    """The query that reads an output back."""
    if work.table_format != "hive":
        return (
            f"FROM read_parquet({live_files(work.table_format, output)}, hive_partitioning = true)"
        )
    files = visible_files(output)
    options = f"{list(map(str, files))}, hive_partitioning = true"
    if work.output_format != "csv":
        return f"FROM read_{work.output_format}({options})"
    stored = [name for name in columns if name != work.partition_by]
    with files[0].open() as first:
        has_header = stored[0] in first.readline()
    names = "header = true" if has_header else f"header = false, names = {stored}"
    return f"FROM read_csv({options}, all_varchar = true, quote = '\"', {names})"


def main(workload: str, output: str | None = None) -> None:
    work = WORKLOADS[workload]
    connection = duckdb.connect()
    connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    source = dataset("events.csv") if work.input_format == "arrow" else work.files
    rows = duckdb_rows(work, f"'{source}'")
    types = {row[0]: row[1] for row in connection.sql(f"DESCRIBE {rows}").fetchall()}
    if output:
        rows = written(work, Path(output), list(types))
    # A sum of floats depends on the order of its terms, in its last digits.
    values = [
        f'round("{name}"::DOUBLE, 5)' if kind == "DOUBLE" else f'"{name}"::{kind}'
        for name, kind in types.items()
    ]
    row = f"hash(row({', '.join(values)})::VARCHAR)"
    print(*connection.sql(f"SELECT count(*), sum({row}) FROM ({rows})").fetchall()[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
