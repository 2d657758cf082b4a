"""spark_sql.py METASTORE STATEMENT...: prints each statement's rows as one line of JSON.

It runs with the Python of the `spark` package, in a scratch folder.
"""

import json
import os
import sys

from pyspark.sql import SparkSession


def main(metastore: str, *statements: str) -> None:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1"
    builder = SparkSession.builder.master("local[1]").enableHiveSupport()
    builder = builder.config("spark.hadoop.hive.metastore.uris", metastore)
    builder = builder.config("spark.ui.enabled", "false")
    spark = builder.config("spark.sql.session.timeZone", "UTC").getOrCreate()
    for statement in statements:
        rows = spark.sql(statement).collect()
        cells = (("NULL" if value is None else str(value) for value in row) for row in rows)
        print(json.dumps(sorted(map("|".join, cells))))
    spark.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
