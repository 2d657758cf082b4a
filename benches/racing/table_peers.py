"""What delta-rs and PyIceberg do with a table: `python -m racing.table_peers TASK FORMAT PATH`.

The tasks are `optimize`, `plan` and `plan-partition`. Each prints its seconds as JSON.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from racing.workloads import Workload

PLANS = 15


def delta_options(work: Workload) -> dict[str, Any]:
    from deltalake import WriterProperties

    properties = WriterProperties(compression="SNAPPY")
    return {"partition_by": work.partition_by, "writer_properties": properties}


def iceberg_catalog(output: Path) -> Any:
    from pyiceberg.catalog.sql import SqlCatalog

    folder = output.parent
    catalog = SqlCatalog("race", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri())
    catalog.create_namespace("db")
    return catalog


def new_table(catalog: Any, work: Workload, schema: Any, output: Path) -> Any:
    properties = {"write.parquet.compression-codec": "snappy"}
    table = catalog.create_table("db.t", schema, output.as_uri(), properties=properties)
    table.update_spec().add_identity(work.partition_by).commit()
    return table


def live_files(table_format: str, path: Path, hour: int | None = None) -> list[str]:
    """Opens a table, and plans a scan of all of it or of one partition."""
    if table_format == "delta":
        from deltalake import DeltaTable

        partition = None if hour is None else f"hour = {hour}"
        return list(DeltaTable(path).file_uris(file_pruning_predicate=partition))
    from pyiceberg.table import StaticTable

    hint = path / "metadata/version-hint.text"
    newest = path if hint.exists() else max(path.glob("metadata/*.metadata.json"))
    scan = StaticTable.from_metadata(str(newest)).scan("true" if hour is None else f"hour = {hour}")
    return [task.file.file_path for task in scan.plan_files()]


def seconds(task: Callable[[], object]) -> float:
    start = time.perf_counter()
    task()
    return time.perf_counter() - start


def main(task: str, table_format: str, path: str) -> None:
    if task == "optimize":
        from deltalake import DeltaTable, WriterProperties

        snappy = WriterProperties(compression="SNAPPY")
        took = seconds(lambda: DeltaTable(path).optimize.compact(writer_properties=snappy))
    else:
        hour = 0 if task == "plan-partition" else None
        plans = range(PLANS)
        took = median(seconds(lambda: live_files(table_format, Path(path), hour)) for _ in plans)
    print(json.dumps({"seconds": took}))


if __name__ == "__main__":
    main(*sys.argv[1:])
