"""Real files read back with the values that DuckDB and Spark themselves read from the CSV."""

from pathlib import Path

import duckdb
import pytest

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"

# The file, its partition column, its word for null, and its row count.
FILES = [("weather.csv", "origin", "NA", 26115), ("birdstrikes.csv", "Airport Name", "", 10000)]


@pytest.fixture(scope="module", params=FILES, ids=lambda file: file[0])
def job(request, partwise, tmp_path_factory):
    name, key, null, rows = request.param
    if not (DATA / name).exists():
        pytest.skip(f"{DATA / name} is absent")
    output = tmp_path_factory.mktemp("public") / "output"
    partwise.run(DATA / name, output, [key])
    return DATA / name, output, null, rows


def test_duckdb_reads_what_it_reads_from_the_csv(job):
    source, output, null, rows = job
    connection = duckdb.connect()
    right = connection.sql(f"FROM read_csv('{source}', nullstr = '{null}', sample_size = -1)")
    found = connection.sql(f"FROM read_parquet('{output}/**/*.parquet', hive_partitioning = true)")
    found = found.select(*(f'"{name}"' for name in right.columns))
    assert found.types == right.types
    right, found = (table.order("ALL").to_arrow_table() for table in (right, found))
    assert found.num_rows == rows
    assert found.equals(right)


def test_spark_reads_what_it_reads_from_the_csv(job, spark):
    source, output, null, rows = job
    right = spark.read.csv(str(source), header=True, inferSchema=True, nullValue=null)
    found = spark.read.parquet(str(output)).select(*(f"`{name}`" for name in right.columns))
    found, right = (sorted(map(tuple, table.collect()), key=repr) for table in (found, right))
    assert len(found) == rows
    assert found == right
