"""Runs one peer on one workload: `python -m racing.peers PEER WORKLOAD OUTPUT`.

Each peer is a function that imports, connects and loads, and returns the query. Only the query is
timed. Every peer infers the column types, parses times, and compresses Parquet with snappy.
"""

import json
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from racing import engines, table_peers
from racing.measure import descendants_peak_bytes
from racing.workloads import WORKLOADS, Workload

Query = Callable[[], object]

SUFFIXES = {"parquet": "parquet", "csv": "csv", "json": "jsonl"}
# For those that would leave the times of JSON as text.
TIMES_PARSED = "SELECT * REPLACE (CAST(ts AS TIMESTAMP(6)) AS ts)"


def arrow_table(work: Workload) -> Any:
    import pyarrow as pa

    return pa.ipc.open_file(pa.OSFile(work.files)).read_all()


def window_sql(minute: str, source: str) -> str:
    return f"""SELECT *, CAST(window_start AS DATE) AS dt FROM (
        SELECT {minute} AS window_start, category, count(*) AS n, sum(amount) AS total
        FROM {source} GROUP BY 1, 2)"""


def duckdb_rows(work: Workload, source: str) -> str:
    if work.is_window:
        return window_sql("date_trunc('minute', ts)", source)
    return f"{TIMES_PARSED if work.input_format == 'json' else 'SELECT *'} FROM {source}"


def duckdb(work: Workload, output: Path) -> Query:
    import duckdb

    # Giving up the order of the rows is DuckDB's own advice for large exports.
    connection = duckdb.connect(config={"preserve_insertion_order": False})
    connection.execute("SET enable_progress_bar = false")
    source = f"'{work.files}'"
    if work.input_format == "arrow":
        source = "batches"
        connection.register(source, arrow_table(work))
    options = [f"FORMAT {work.output_format}"]
    if work.output_format == "parquet":
        options.append("COMPRESSION snappy")
    if work.partition_by:
        options.append(f"PARTITION_BY ({work.partition_by})")
    else:
        output.mkdir()
        output /= "data.parquet"
    statement = f"COPY ({duckdb_rows(work, source)}) TO '{output}' ({', '.join(options)})"
    return lambda: connection.execute(statement)


def polars(work: Workload, output: Path) -> Query:
    import polars as pl

    loaded = pl.DataFrame(arrow_table(work)) if work.input_format == "arrow" else None
    catalog = table_peers.iceberg_catalog(output) if work.table_format == "iceberg" else None

    def query() -> None:
        if loaded is not None:
            rows = loaded.lazy()
        elif work.input_format == "json":
            rows = pl.scan_ndjson(work.files, schema_overrides={"ts": pl.Datetime("us")})
        else:
            rows = pl.scan_csv(work.files, try_parse_dates=True)
        if work.is_window:
            rows = (
                rows.group_by(pl.col("ts").dt.truncate("1m").alias("window_start"), "category")
                .agg(n=pl.len(), total=pl.col("amount").sum())
                .with_columns(dt=pl.col("window_start").dt.date())
            )
        target: Path | pl.PartitionBy = output / "data.parquet"
        if work.partition_by:
            target = pl.PartitionBy(output, key=work.partition_by, include_key=False)
        if work.table_format == "delta":
            rows.sink_delta(output, delta_write_options=table_peers.delta_options(work))
        elif catalog:
            schema = rows.collect_schema().to_arrow(compat_level=pl.CompatLevel.oldest())
            table = table_peers.new_table(catalog, work, schema, output)
            rows.sink_iceberg(table, mode="append", compression="snappy")
        elif work.output_format == "parquet":
            rows.sink_parquet(target, compression="snappy", mkdir=True, maintain_order=False)
        elif work.output_format == "csv":
            rows.sink_csv(target, mkdir=True, maintain_order=False)
        else:
            rows.sink_ndjson(target, mkdir=True, maintain_order=False)

    return query


def pyarrow_source(work: Workload) -> Callable[[], Any]:
    """What opens the input as a table or a dataset."""
    import pyarrow as pa
    import pyarrow.csv as csv
    import pyarrow.dataset as ds
    import pyarrow.json as ndjson

    loaded = arrow_table(work) if work.input_format == "arrow" else None

    def source() -> Any:
        if loaded is not None:
            return ds.dataset(loaded)
        if work.input_format == "json":
            times = pa.schema([("ts", pa.timestamp("us"))])
            parsing = ndjson.ParseOptions(explicit_schema=times)
            return ds.dataset(work.path, format=ds.JsonFileFormat(parse_options=parsing))
        form = ds.CsvFileFormat(
            parse_options=csv.ParseOptions(newlines_in_values=work.is_multiline),
            convert_options=csv.ConvertOptions(
                column_types={"ts": pa.timestamp("us")}, strings_can_be_null=True
            ),
        )
        return ds.dataset(work.path, format=form)

    return source


def delta_rs(work: Workload, output: Path) -> Query:
    from deltalake import write_deltalake

    source, options = pyarrow_source(work), table_peers.delta_options(work)
    return lambda: write_deltalake(output, source().scanner().to_reader(), **options)


def pyiceberg(work: Workload, output: Path) -> Query:
    source, catalog = pyarrow_source(work), table_peers.iceberg_catalog(output)

    def query() -> None:
        # It cannot stream into a partitioned table.
        rows = source().to_table()
        table_peers.new_table(catalog, work, rows.schema, output).append(rows)

    return query


def pyarrow(work: Workload, output: Path) -> Query:
    import pyarrow.dataset as ds

    source = pyarrow_source(work)
    return lambda: ds.write_dataset(
        source(),
        output,
        format=work.output_format,
        partitioning=[work.partition_by] if work.partition_by else None,
        partitioning_flavor="hive" if work.partition_by else None,
        max_partitions=4096,
        max_open_files=4096,
        # Without it, each slice of each input block becomes a row group.
        min_rows_per_group=65536,
    )


def datafusion(work: Workload, output: Path) -> Query:
    from datafusion import SessionContext

    context = SessionContext()
    if work.input_format == "arrow":
        context.register_record_batches("input", [arrow_table(work).to_batches()])
    options = {
        "csv": f"'format.has_header' 'true', 'format.newlines_in_values' '{work.is_multiline}'"
    }.get(work.input_format)
    if work.path.suffix == ".gz":
        options = f"{options}, 'format.compression' 'gzip'"
    location = f"{work.path}/" if work.path.is_dir() else work.path
    # Its inference of types fails on line ends inside quotes.
    table = "input (id BIGINT, country STRING, body STRING)" if work.is_multiline else "input"
    create = f"CREATE EXTERNAL TABLE {table} STORED AS {work.input_format} LOCATION '{location}'"
    rows = "SELECT * FROM input"
    if work.is_window:
        rows = window_sql("date_trunc('minute', ts)", "input")
    elif work.input_format == "json":
        rows = f"{TIMES_PARSED} FROM input"
    copy = f"COPY ({rows}) TO '{output}/' STORED AS {work.output_format}"
    if work.partition_by:
        copy += f" PARTITIONED BY ({work.partition_by})"
    if work.output_format == "parquet":
        copy += " OPTIONS ('format.compression' 'snappy')"

    def query() -> None:
        if work.input_format != "arrow":
            context.sql(f"{create} OPTIONS ({options})" if options else create).collect()
        context.sql(copy).collect()

    return query


def chdb(work: Workload, output: Path) -> Query:
    from chdb import session

    connection = session.Session()
    formats = {"parquet": "Parquet", "csv": "CSVWithNames", "json": "JSONEachRow"}
    source = f"file('{work.files}', '{formats[work.input_format]}')"
    rows = f"SELECT * FROM {source}"
    if work.is_window:
        rows = window_sql("toStartOfMinute(ts)", source)
    folder = output / f"{work.partition_by}={{_partition_id}}" if work.partition_by else output
    target = (
        f"file('{folder}/data.{SUFFIXES[work.output_format]}', '{formats[work.output_format]}')"
    )
    partitions = f"PARTITION BY assumeNotNull({work.partition_by})" if work.partition_by else ""
    connection.query("SET output_format_parquet_compression_method = 'snappy'")
    return lambda: connection.query(f"INSERT INTO FUNCTION {target} {partitions} {rows}")


# Each peer's query, and the package that gives its version.
PEERS: dict[str, tuple[Callable[[Workload, Path], Query], str]] = {
    "duckdb": (duckdb, "duckdb"),
    "polars": (polars, "polars"),
    "pyarrow": (pyarrow, "pyarrow"),
    "datafusion": (datafusion, "datafusion"),
    "chdb": (chdb, "chdb"),
    "delta-rs": (delta_rs, "deltalake"),
    "pyiceberg": (pyiceberg, "pyiceberg"),
    "spark": (engines.spark, "pyspark"),
    "flink": (engines.flink, "apache-flink"),
}


def main(peer: str, workload: str, output: str) -> None:
    prepare, package = PEERS[peer]
    query = prepare(WORKLOADS[workload], Path(output))
    start = time.perf_counter()
    query()
    seconds = time.perf_counter() - start
    said = {"seconds": seconds, "version": version(package), "jvm_bytes": descendants_peak_bytes()}
    print(f"\n{json.dumps(said)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
