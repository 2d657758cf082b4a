"""The jobs that are raced."""

from dataclasses import dataclass
from pathlib import Path

from racing.setup import DATA

FILE_WRITERS = ("duckdb", "polars", "pyarrow", "datafusion", "chdb")
LIBRARIES = (*FILE_WRITERS, "delta-rs", "pyiceberg")
ENGINES = ("spark", "flink")


@dataclass(frozen=True)
class Workload:
    name: str
    about: str
    input: str
    partition_by: str | None = "country"
    output_format: str = "parquet"
    peers: tuple[str, ...] = FILE_WRITERS
    table_format: str = "hive"
    # Counts and sums per minute and category, in place of copying the rows.
    is_window: bool = False
    # The input has line ends inside quotes, which most peers must be told.
    is_multiline: bool = False

    @property
    def path(self) -> Path:
        return DATA / self.input

    @property
    def files(self) -> str:
        """The input as a file name or a glob."""
        return str(self.path / "*.csv" if self.path.is_dir() else self.path)

    @property
    def input_format(self) -> str:
        return {".jsonl": "json", ".arrow": "arrow"}.get(self.path.suffix, "csv")

    def flags(self) -> list[str]:
        """What `partwise run` is told beside its input and output. No flag tunes anything."""
        if self.is_window:
            query = """SELECT window_start, category, count(*) AS n, sum(amount) AS total
                FROM input GROUP BY window_start, category"""
            window = ["--window", "1m", "--event-time", "ts"]
            return [*window, "--partition-by-time", "day", "--sql", query]
        partitions = ["--partition-by", self.partition_by] if self.partition_by else []
        return [*partitions, "--format", self.output_format, "--table-format", self.table_format]


def _without(*names: str) -> tuple[str, ...]:
    return tuple(peer for peer in FILE_WRITERS if peer not in names)


def _to_table(name: str, about: str, source: str) -> Workload:
    table_format = name.removeprefix("batches-")
    peers = ("polars", "delta-rs" if table_format == "delta" else "pyiceberg")
    return Workload(name, about, source, peers=peers, table_format=table_format)


_ALL = [
    Workload(
        "events", "CSV to Parquet, 40 partitions", "events.csv", peers=(*FILE_WRITERS, "spark")
    ),
    Workload("lineitem", "TPC-H CSV to Parquet, 7 partitions", "lineitem.csv", "l_shipmode"),
    Workload("wide", "CSV to Parquet, 2,000 partitions", "events.csv", "store"),
    Workload(
        "window",
        "count and sum per minute and category, by day",
        "events.csv",
        "dt",
        peers=_without("pyarrow"),
        is_window=True,
    ),
    Workload(
        "rows", "CSV to CSV", "events.csv", output_format="csv", peers=(*FILE_WRITERS, "flink")
    ),
    Workload("batches", "Arrow in memory to Parquet", "events.arrow", peers=_without("chdb")),
    Workload("json", "JSON Lines to Parquet", "events.jsonl"),
    Workload(
        "json-out",
        "CSV to JSON Lines",
        "events.csv",
        output_format="json",
        peers=_without("pyarrow"),
    ),
    Workload("gzip", "gzipped CSV to Parquet", "events.csv.gz"),
    Workload("many-files", "5,000 CSV files to Parquet", "events-split"),
    Workload("flat", "CSV to Parquet, no partitions", "events.csv", None),
    Workload("tiny", "100 rows of CSV to Parquet", "tiny.csv"),
    Workload("nulls", "32 columns, mostly empty", "nulls.csv"),
    Workload("columns", "200 columns", "columns.csv"),
    Workload("text", "long quoted text with line ends", "text.csv", is_multiline=True),
    Workload("nested", "JSON Lines with structs and lists", "nested.jsonl"),
    Workload("sorted", "input sorted by its 200 partition keys", "sorted.csv", "site"),
    _to_table("delta", "`events` to a Delta table", "events.csv"),
    _to_table("iceberg", "`events` to an Iceberg table", "events.csv"),
    _to_table("batches-delta", "`batches` to a Delta table", "events.arrow"),
    _to_table("batches-iceberg", "`batches` to an Iceberg table", "events.arrow"),
]
WORKLOADS = {workload.name: workload for workload in _ALL}
