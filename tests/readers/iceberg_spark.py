"""Runs SQL in Spark with Iceberg's runtime. It needs an older Spark, so it is a process of its own.

Each line of stdin is a statement and a path, as JSON. The result goes there, as an Arrow file.
"""

import json
import sys

import pyarrow as pa
from pyspark.sql import SparkSession

settings = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.memory": "2g",
    "spark.driver.extraJavaOptions": "-Duser.timezone=UTC -XX:TieredStopAtLevel=1",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    "spark.sql.catalog.folder": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.folder.type": "hadoop",
    "spark.sql.catalog.folder.warehouse": sys.argv[1],
    "spark.sql.catalog.folder.cache-enabled": "false",
    "spark.sql.catalog.rest": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.rest.type": "rest",
    "spark.sql.catalog.rest.uri": sys.argv[2],
    "spark.sql.catalog.rest.cache-enabled": "false",
    "spark.sql.catalog.rest.rest-metrics-reporting-enabled": "false",
}
spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
for line in sys.stdin:
    statement, path = json.loads(line)
    try:
        rows = spark.sql(statement)
        table = rows.toArrow() if statement.startswith("SELECT") else pa.table({})
        with pa.ipc.new_file(path, table.schema) as file:
            file.write_table(table)
        print("done", flush=True)
    except Exception as error:
        print(json.dumps(str(error)[:3000]), flush=True)
