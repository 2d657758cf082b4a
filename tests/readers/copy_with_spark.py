"""copy_with_spark.py SOURCE TARGET KEY...: writes all columns but the keys again, as Spark does.

It runs in a process of its own, so that it can use another Spark than the tests do.
"""

import sys

from pyspark.sql import SparkSession

source, target, *keys = sys.argv[1:]
settings = {
    "spark.ui.enabled": "false",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
}
builder = SparkSession.builder.master("local[2]")
for name, value in settings.items():
    builder = builder.config(name, value)
builder.getOrCreate().read.parquet(source).drop(*keys).write.parquet(target)
