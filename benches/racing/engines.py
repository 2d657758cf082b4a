"""The two peers that also write exactly once. Both need Java 25, and run only on the events."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from racing.workloads import Workload

COLUMNS = """event_id BIGINT, ts TIMESTAMP, user_id BIGINT, action STRING, country STRING,
    category STRING, store INT, amount DOUBLE, url STRING"""


def spark(work: Workload, output: Path) -> Callable[[], object]:
    """Structured Streaming's file sink, in local mode on all cores."""
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    from pyspark.sql import SparkSession

    session = (
        SparkSession.builder.master("local[*]")
        .config("spark.ui.enabled", "false")
        .config("spark.driver.memory", "4g")
        .config("spark.sql.session.timeZone", "UTC")
        .config("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS")
        .getOrCreate()
    )

    def query() -> None:
        # A stream reads a folder or a glob, never a plain file name.
        pattern = str(work.path.with_name(f"{{{work.input}}}"))
        rows = session.readStream.schema(COLUMNS).option("header", True).csv(pattern)
        (
            rows.writeStream.partitionBy(work.partition_by)
            .option("checkpointLocation", str(output / "_checkpoints"))
            .trigger(availableNow=True)
            .start(str(output), format="parquet")
            .awaitTermination()
        )

    return query


def flink(work: Workload, output: Path) -> Callable[[], object]:
    """The file system connector in streaming mode, with checkpoints. It has no Parquet here."""
    os.environ["PYFLINK_PYTHON"] = sys.executable
    from pyflink.table import EnvironmentSettings, TableEnvironment

    tables = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
    settings = {
        "parallelism.default": str(len(os.sched_getaffinity(0))),
        "execution.checkpointing.interval": "10s",
        "execution.checkpointing.dir": (output / "_checkpoints").as_uri(),
        "rest.bind-address": "127.0.0.1",
        "jobmanager.bind-host": "127.0.0.1",
        "taskmanager.bind-host": "127.0.0.1",
    }
    for key, value in settings.items():
        tables.get_config().set(key, value)
    files = "'connector' = 'filesystem', 'format' = 'csv'"
    # Flink cannot skip a header. It reads as a row whose numbers are null.
    tables.execute_sql(
        f"""CREATE TABLE source ({COLUMNS})
        WITH ({files}, 'path' = '{work.path.as_uri()}', 'csv.ignore-parse-errors' = 'true')"""
    )
    tables.execute_sql(
        f"""CREATE TABLE target ({COLUMNS}) PARTITIONED BY ({work.partition_by})
        WITH ({files}, 'path' = '{output.as_uri()}')"""
    )
    insert = "INSERT INTO target SELECT * FROM source WHERE event_id IS NOT NULL"
    return lambda: tables.execute_sql(insert).wait()
