"""The command, and the readers that each test is repeated for."""

import os
import subprocess
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import readers

ROOT = Path(__file__).resolve().parents[2]
DEFAULT_READERS = ["duckdb", "spark"]
LIBRARIES = {
    "duckdb": readers.DuckDB,
    "polars": readers.Polars,
    "pyarrow": readers.PyArrow,
    "datafusion": readers.DataFusion,
}


def pytest_addoption(parser):
    parser.addoption("--binary", required=True, help="the partwise command")
    parser.addoption("--all", action="store_true", help="every reader, not only DuckDB and Spark")


def pytest_generate_tests(metafunc):
    if "reader_name" in metafunc.fixturenames:
        everyone = [*LIBRARIES, "spark", "hive", "trino"]
        names = everyone if metafunc.config.getoption("all") else DEFAULT_READERS
        metafunc.parametrize("reader_name", names, scope="session")


class Partwise:
    def __init__(self, binary):
        self.binary = binary

    def command(self, source, output, keys, *flags):
        return [self.binary, "run", source, "-o", output, "--partition-by", ",".join(keys), *flags]

    def run(self, *arguments):
        self.call(*self.command(*arguments)[1:])

    def call(self, *arguments):
        """Runs any command, and returns what it prints."""
        ended = subprocess.run([self.binary, *arguments], capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    def write(self, table, folder, keys, *flags):
        """Sends an Arrow table through the command, by way of a Parquet file."""
        pq.write_table(table, folder / "input.parquet")
        self.run(folder / "input.parquet", folder / "output", keys, *flags)
        return readers.Output(folder / "output", table.schema, tuple(keys))


@pytest.fixture(scope="session")
def partwise(pytestconfig):
    return Partwise(pytestconfig.getoption("binary"))


@pytest.fixture(scope="session")
def spark(pytestconfig, tmp_path_factory):
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    home = tmp_path_factory.mktemp("spark")
    java = f"-Duser.timezone=UTC -Dderby.system.home={home} -XX:TieredStopAtLevel=1"
    builder = SparkSession.builder.master("local[2]").config(
        map={
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.driver.extraClassPath": f"{os.environ['PARTWISE_SERVICES']}/delta-spark/*",
            "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
            "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
            "spark.databricks.delta.snapshotPartitions": "2",
            "spark.driver.memory": "2g",
            "spark.driver.extraJavaOptions": java,
            "spark.sql.session.timeZone": "UTC",
            "spark.sql.shuffle.partitions": "2",
            "spark.sql.warehouse.dir": str(home / "warehouse"),
            "spark.sql.hive.convertMetastoreParquet": "false",
        }
    )
    session = (
        builder.enableHiveSupport() if pytestconfig.getoption("all") else builder
    ).getOrCreate()
    yield session
    session.stop()


@pytest.fixture(scope="session")
def trino(tmp_path_factory):
    home = tmp_path_factory.mktemp("trino")
    log = home / "log"
    with log.open("w") as out:
        command = [ROOT / "tests/services/run", "serve", "trino", home]
        server = subprocess.Popen(command, stdout=out, stderr=out)
    try:
        deadline = time.monotonic() + 180
        while "SERVER STARTED" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
            time.sleep(0.2)
        yield readers.Trino("http://127.0.0.1:18080")
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def reader(reader_name, request):
    if reader_name == "trino":
        return request.getfixturevalue("trino")
    if reader_name in LIBRARIES:
        return LIBRARIES[reader_name]()
    kind = readers.Hive if reader_name == "hive" else readers.Spark
    return kind(request.getfixturevalue("spark"))


@pytest.fixture(scope="session")
def flags(reader_name):
    """What the command must be told for this reader."""
    return ("--compat", "legacy-hive") if reader_name == "hive" else ()
