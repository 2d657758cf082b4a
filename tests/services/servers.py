"""How each server is configured and launched. All listen on loopback only."""

import base64
import contextlib
import email.utils
import hmac
import http.client
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape

from install import HERE, call, installed

HOST = "127.0.0.1"
Command = list[str | Path]
# The tests are short, so the JVMs should start quickly rather than optimise well.
QUICK_JAVA: Command = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


@dataclass(frozen=True)
class Server:
    #: Writes the configuration into a data folder, and returns what to run there.
    prepare: Callable[[Path, int], Command]
    port: int
    packages: tuple[str, ...]
    #: What it logs when it is ready, if an open port does not mean that.
    ready_line: str = ""
    #: What answers 200 when it is ready, likewise.
    ready_path: str = ""
    #: What is left to do at its port once it is ready.
    furnish: Callable[[int], None] = lambda _port: None


def write_properties(file: Path, values: Mapping[str, object]) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{key}={value}\n" for key, value in values.items()))
    return file


def write_site(file: Path, values: Mapping[str, object]) -> None:
    entries = (
        f"<property><name>{key}</name><value>{escape(str(value))}</value></property>\n"
        for key, value in values.items()
    )
    file.write_text(f"<configuration>\n{''.join(entries)}</configuration>\n")


def minio(data: Path, port: int) -> Command:
    (data / "disk/test").mkdir(parents=True, exist_ok=True)  # the bucket
    settings = ["MINIO_ROOT_USER=testkey", "MINIO_ROOT_PASSWORD=testsecret"]
    settings += ["MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off"]
    settings += ["MINIO_PROMETHEUS_AUTH_TYPE=public"]
    server: Command = [installed("minio") / "bin/minio", "server", "--address", f"{HOST}:{port}"]
    return ["env", *settings, *server, "--certs-dir", data / "certs", data / "disk"]


def azurite(data: Path, port: int) -> Command:
    account = f"AZURITE_ACCOUNTS=account:{base64.b64encode(b'testsecret').decode()}"
    program = installed("azurite") / "node_modules/.bin/azurite-blob"
    options = ["--silent", "--disableTelemetry", "--skipApiVersionCheck"]
    return [
        "env",
        account,
        program,
        *options,
        "--blobHost",
        HOST,
        "--blobPort",
        str(port),
        "-l",
        data,
    ]


def create_container(port: int) -> None:
    headers = {"x-ms-date": email.utils.formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    # Shared Key signs the method, eleven standard headers that are empty here, and then these.
    signed = ["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
    signed += ["/account/account/test", "restype:container"]
    signature = base64.b64encode(hmac.digest(b"testsecret", "\n".join(signed).encode(), "sha256"))
    headers["authorization"] = f"SharedKey account:{signature.decode()}"
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=30)) as connection:
        connection.request("PUT", "/account/test?restype=container", headers=headers)
        if (status := connection.getresponse().status) not in (201, 409):
            raise SystemExit(f"Azurite refused the container: {status}")


def kafka_java(*arguments: str | Path) -> Command:
    return [installed("jdk11") / "bin/java", "-cp", installed("kafka") / "*", *arguments]


def zookeeper(data: Path, port: int) -> Command:
    settings = {"dataDir": data, "clientPort": port, "clientPortAddress": HOST, "forceSync": "no"}
    main = "org.apache.zookeeper.server.ZooKeeperServerMain"
    file = write_properties(data / "zookeeper.properties", settings)
    return kafka_java("-Xmx128m", "-Dzookeeper.jmx.log4j.disable=true", main, file)


def broker(data: Path, port: int) -> Command:
    """A plain listener, and on the next port one with TLS and a password."""
    keys, password = data / "broker.p12", "keysecret"
    if not keys.exists():
        keytool: Command = [installed("jdk11") / "bin/keytool", "-keystore", keys]
        keytool += ["-storepass", password, "-alias", "broker"]
        names = ["-dname", "CN=broker", "-ext", f"SAN=IP:{HOST},DNS:localhost"]
        call(*keytool, "-genkeypair", "-keyalg", "RSA", *names)
        call(*keytool, "-exportcert", "-rfc", "-file", data / "broker.pem")
    login = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_me="testsecret";'
    settings = {
        "broker.id": 1,
        "listeners": f"PLAINTEXT://{HOST}:{port},SASL_SSL://{HOST}:{port + 1}",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
        "ssl.keystore.location": keys,
        "ssl.keystore.password": password,
        "ssl.keystore.type": "PKCS12",
        "zookeeper.connect": f"{HOST}:{SERVERS['zookeeper'].port}",
        "zookeeper.connection.timeout.ms": 60_000,
        "zookeeper.session.timeout.ms": 30_000,
        "auto.create.topics.enable": "false",
        "log.dirs": data / "topics",
        "log.retention.ms": -1,
        "log.retention.check.interval.ms": 5000,
        "log.cleaner.backoff.ms": 200,
        "log.cleaner.dedupe.buffer.size": 8 << 20,
        "log.segment.delete.delay.ms": 1000,
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
    }
    return kafka_java("-Xmx512m", "kafka.Kafka", write_properties(data / "properties", settings))


def hadoop_java(data: Path, main: str) -> Command:
    address = f"hdfs://{HOST}:{SERVERS['namenode'].port}"
    write_site(data / "core-site.xml", {"fs.defaultFS": address, "hadoop.tmp.dir": data})
    port = SERVERS["datanode"].port
    settings = {
        "dfs.replication": 1,
        "dfs.heartbeat.interval": 1,
        "dfs.namenode.http-address": f"{HOST}:0",
        "dfs.namenode.safemode.extension": 0,
        # Otherwise closing a file often takes a second try, half a second later.
        "dfs.namenode.file.close.num-committed-allowed": 1,
        "dfs.namenode.metrics.logger.period.seconds": 0,
        "dfs.datanode.hostname": HOST,
        "dfs.datanode.address": f"{HOST}:{port}",
        "dfs.datanode.ipc.address": f"{HOST}:{port + 1}",
        "dfs.datanode.http.address": f"{HOST}:0",
        "dfs.datanode.metrics.logger.period.seconds": 0,
    }
    write_site(data / "hdfs-site.xml", settings)
    libraries = installed("hdfs")
    options = ["-Xmx512m", "--add-opens", "java.base/java.lang=ALL-UNNAMED"]
    options += ["-cp", f"{data}:{libraries}:{libraries}/*"]
    return [
        installed("jdk17") / "bin/java",
        *QUICK_JAVA,
        *options,
        f"org.apache.hadoop.hdfs.server.{main}",
    ]


def namenode(data: Path, _port: int) -> Command:
    command = hadoop_java(data, "namenode.NameNode")
    if not (data / "dfs/name/current").exists():
        with (data / "format.log").open("w") as log:
            formatting = [*command, "-format", "-nonInteractive"]
            subprocess.run(formatting, check=True, stdout=log, stderr=log)
    return command


def datanode(data: Path, _port: int) -> Command:
    return hadoop_java(data, "datanode.DataNode")


def metastore(data: Path, port: int) -> Command:
    settings = {
        "javax.jdo.option.ConnectionURL": f"jdbc:derby:{data}/derby;create=true",
        "datanucleus.schema.autoCreateAll": "true",
        "hive.metastore.schema.verification": "false",
        "hive.metastore.warehouse.dir": f"file://{data}/warehouse",
    }
    write_site(data / "hive-site.xml", settings)
    jars = next(installed("spark").glob("lib/python*/site-packages/pyspark/jars")) / "*"
    call("javac", "-proc:none", "-nowarn", "-cp", jars, "-d", data, HERE / "LoopbackMetastore.java")
    return [
        "java",
        *QUICK_JAVA,
        "-Xmx512m",
        "-cp",
        f"{data}:{jars}",
        "LoopbackMetastore",
        str(port),
    ]


def trino(data: Path, port: int) -> Command:
    """The catalog `hive`, with its tables' definitions in the data folder."""
    home = installed("trino") / "opt/trino-server"
    for folder in ("plugin", "tables"):
        (data / folder).mkdir(exist_ok=True)
    if not (data / "plugin/hive").exists():
        (data / "plugin/hive").symlink_to(home / "plugin/hive")
    catalog = {
        "connector.name": "hive",
        "hive.metastore": "file",
        "hive.metastore.catalog.dir": f"file://{data}/tables",
        "hive.security": "allow-all",
        "hive.parquet.time-zone": "UTC",
        "hive.timestamp-precision": "NANOSECONDS",
    }
    write_properties(data / "etc/catalog/hive.properties", catalog)
    settings = {
        "coordinator": "true",
        "node.id": "only",
        "node.environment": "test",
        "node.bind-ip": HOST,
        "node.internal-address": HOST,
        "http-server.http.port": port,
        "discovery.uri": f"http://{HOST}:{port}",
        "plugin.dir": data / "plugin",
    }
    file = write_properties(data / "etc/config.properties", settings)
    options = ["-Xmx2g", "-XX:TieredStopAtLevel=1", "-Djdk.attach.allowAttachSelf=true"]
    return [
        installed("jdk17") / "bin/java",
        *options,
        f"-Dconfig={file}",
        "-cp",
        home / "lib/*",
        "io.trino.server.TrinoServer",
    ]


SERVERS = {
    "minio": Server(minio, 19000, ("minio",), ready_path="/minio/health/cluster"),
    "azurite": Server(azurite, 19100, ("azurite",), furnish=create_container),
    "zookeeper": Server(zookeeper, 12181, ("jdk11", "kafka")),
    "broker": Server(broker, 19092, ("jdk11", "kafka"), ready_line="KafkaServer id=1] started"),
    "namenode": Server(namenode, 18020, ("jdk17", "hdfs"), ready_line="NameNode RPC up"),
    "datanode": Server(
        datanode, 19866, ("jdk17", "hdfs"), ready_line="uccessfully sent block report"
    ),
    "metastore": Server(metastore, 19083, ("spark",)),
    "trino": Server(trino, 18080, ("jdk17", "trino"), ready_line="SERVER STARTED"),
}
#: Names for servers that only work together, in the order in which they start.
GROUPS = {"kafka": ["zookeeper", "broker"], "hdfs": ["namenode", "datanode"]}
