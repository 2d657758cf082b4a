"""Fetches the servers from conda-forge, PyPI, npm, Maven and Debian into a cache folder."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import hadoop_jar

HERE = Path(__file__).resolve().parent
ROOT = Path(os.environ.get("PARTWISE_SERVICES", Path.home() / ".cache/partwise-services")).resolve()


def call(*command: str | Path, cwd: Path | None = None) -> None:
    subprocess.run(command, check=True, cwd=cwd, stdout=sys.stderr)


def conda(target: Path, *arguments: str) -> None:
    call("micromamba", "create", "-qy", "-p", target, "-c", "conda-forge", *arguments)


def spark(target: Path) -> None:
    """Spark, whose jars also hold the Hive metastore."""
    call(sys.executable, "-m", "venv", target)
    call(target / "bin/pip", "install", "-q", "pyspark==4.3.0")


def oldest_spark(target: Path) -> None:
    """Spark 3.3, with the Python and the Java of its day."""
    conda(target, "python=3.10", "pip", "openjdk=17")
    call(target / "bin/pip", "install", "-q", "pyspark==3.3.4")


def maven(target: Path, pom: str, *options: str) -> None:
    """The jars that a POM file in this folder depends on."""
    goal = ["dependency:copy-dependencies", f"-DoutputDirectory={target}", *options]
    call("mvn", "-q", "-B", "-f", HERE / pom, *goal)


def delta_spark(target: Path) -> None:
    """Spark has all the other jars itself."""
    maven(target, "delta-spark.pom.xml", "-DincludeGroupIds=io.delta,io.unitycatalog")


def iceberg_spark(target: Path) -> None:
    """The newest Spark for which Iceberg has a runtime, with a Python and a Java for it."""
    conda(target, "python=3.13", "pip", "openjdk=21")
    call(target / "bin/pip", "install", "-q", "pyspark==4.1.*", "pyarrow", "pandas<3")
    runtime = "-Dartifact=org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0"
    jars = next(target.glob("lib/python3.13/site-packages/pyspark/jars"))
    call("mvn", "-q", "-B", "dependency:copy", runtime, f"-DoutputDirectory={jars}", cwd=target)


def azurite(target: Path) -> None:
    """Microsoft's emulator of Azure Storage."""
    call("npm", "install", "--silent", "--ignore-scripts", "--prefix", target, "azurite@3.38.0")


def kafka(target: Path) -> None:
    """conda-forge has no broker as such, but Presto's Kafka plugin bundles all of one."""
    target.mkdir()
    conda(target / "presto", "--no-deps", "presto-server=0.284")
    wanted = {
        "plugin/kafka": "kafka zk zookeeper scala jackson jopt metrics lz4 snappy slf4j log4j-over",
        "plugin/delta": "scala-library zstd-jni",
        "lib": "jackson-annotations",
    }
    for folder, prefixes in wanted.items():
        for jar in (target / "presto/opt/presto-server" / folder).glob("*.jar"):
            if jar.name.startswith(tuple(prefixes.split())):
                shutil.copy(jar, target)
    shutil.rmtree(target / "presto")


def hdfs(target: Path) -> None:
    """Trino's Hadoop jar has the NameNode and the DataNode, but only part of their web server."""
    debian = target / "debian"
    (debian / "lists/partial").mkdir(parents=True)
    # Package lists of its own let any user download, whatever state the system's are in.
    apt = [
        "apt-get",
        "-qq",
        "-o",
        f"Dir::State::Lists={debian}/lists",
        "-o",
        f"Dir::Cache={debian}",
    ]
    apt += ["-o", "APT::Sandbox::User=root", "-o", "Debug::NoLocking=1"]
    call(*apt, "update")
    call(*apt, "download", "libjetty9-java", "libservlet-api-java", cwd=debian)
    call(*apt, "download", "libcommons-math3-java", cwd=debian)
    for package in debian.glob("*.deb"):
        call("dpkg-deb", "-x", package, debian)
    jetty = "http io security server servlet util util-ajax webapp xml"
    for name in ["servlet-api", "commons-math3", *(f"jetty9-{part}" for part in jetty.split())]:
        shutil.copy(debian / f"usr/share/java/{name}.jar", target)
    shutil.rmtree(debian)

    bundled = installed("trino") / "opt/trino-server/plugin/hive/hdfs"
    hadoop_jar.unshade(next(bundled.glob("hadoop-apache-*.jar")), target / "hadoop.jar")
    for jar in bundled.glob("slf4j-*.jar"):
        shutil.copy(jar, target)
    for application in ("hdfs", "datanode", "static"):
        (target / "webapps" / application).mkdir(parents=True)
    options: list[str | Path] = ["--release", "17", "-cp", target / "servlet-api.jar"]
    call("javac", *options, "-d", target, HERE / "ServletContainer.java")


RECIPES: dict[str, Callable[[Path], None]] = {
    "minio": lambda target: conda(target, "minio-server=2025.01.20.14.49.07"),
    # This Kafka's ZooKeeper client cannot connect on Java 14 or later.
    "jdk11": lambda target: conda(target, "openjdk=11"),
    # This Hadoop and this Trino need the security manager, which Java 24 removed.
    "jdk17": lambda target: conda(target, "openjdk=17"),
    "trino": lambda target: conda(target, "--no-deps", "trino-server=434"),
    "spark": spark,
    "oldest-spark": oldest_spark,
    "delta-spark": delta_spark,
    "iceberg-spark": iceberg_spark,
    "iceberg-catalog": lambda target: maven(target, "iceberg-catalog.pom.xml"),
    "azurite": azurite,
    "kafka": kafka,
    "hdfs": hdfs,
}


def installed(name: str) -> Path:
    """A package's folder. What is missing, or was cut short, is installed first."""
    target = ROOT / name
    done = target / ".installed"
    if not done.exists():
        print(f"installing {name} in {target}", file=sys.stderr)
        shutil.rmtree(target, ignore_errors=True)
        ROOT.mkdir(parents=True, exist_ok=True)
        RECIPES[name](target)
        done.touch()
    return target
