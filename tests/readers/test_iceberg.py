"""Iceberg tables, as PyIceberg and Spark read and write them, with and without a REST catalog."""

import hashlib
import hmac
import json
import os
import socket
import subprocess
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import count
from pathlib import Path
from urllib.parse import parse_qs

import pyarrow as pa
import pytest
from pyiceberg import expressions
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.table import StaticTable

import readers
import test_filters
from catalog_proxy import Proxy
from samples import KEYS, every_type
from values import differences, listed

ICEBERG = ("--table-format", "iceberg")
HERE = Path(__file__).resolve().parent
SERVICES = Path(os.environ["PARTWISE_SERVICES"])
NAMES = (f"t{number}" for number in count())


@pytest.fixture(scope="session")
def warehouse(tmp_path_factory):
    return tmp_path_factory.mktemp("warehouse")


@pytest.fixture(scope="session")
def catalog(tmp_path_factory):
    """The URL of a catalog that runs Iceberg's own checks."""
    source, folder = HERE.parent / "services/LoopbackCatalog.java", tmp_path_factory.mktemp("rest")
    java = ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{SERVICES}/iceberg-catalog/*", source]
    with subprocess.Popen([*java, "0", f"file://{folder}"], stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline().split()[-1])}"
        server.kill()


@pytest.fixture(scope="session")
def sql(warehouse, catalog, tmp_path_factory):
    """Runs a statement in Spark, where the catalogs are `folder` and `rest`."""
    home, tools = tmp_path_factory.mktemp("iceberg-spark"), SERVICES / "iceberg-spark/bin"
    command = [tools / "python", HERE / "iceberg_spark.py", warehouse, catalog]
    env = {"PATH": f"{tools}:{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1", "TZ": "UTC"}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=env, cwd=home, stdin=pipe, stdout=pipe, text=True) as spark:

        def run(statement):
            result = home / next(NAMES)
            print(json.dumps([statement, str(result)]), file=spark.stdin, flush=True)
            said = spark.stdout.readline()
            assert said == "done\n", said
            return pa.ipc.open_file(result).read_all()

        yield run


@pytest.fixture
def proxy(catalog):
    with Proxy(catalog) as server:
        yield server
        server.shutdown()


def write(partwise, warehouse, table, *terms):
    """Writes a table with no catalog, which Spark knows as `folder.NAME.output`."""
    folder = warehouse / next(NAMES)
    folder.mkdir()
    return partwise.write(table, folder, terms, *ICEBERG)


def in_spark(output):
    return f"folder.{output.path.parent.name}.output"


def in_pyiceberg(output):
    return StaticTable.from_metadata(str(output.path))


@pytest.fixture(scope="session")
def written(partwise, warehouse):
    table = every_type(1)
    table = table.append_column("k_instant", table["k_time"].cast(pa.timestamp("us", "UTC")))
    texts = [text if text != ".." else "" for text in table["k_text"].to_pylist()]
    table = table.append_column("k é 1", pa.array(texts))
    return table, write(partwise, warehouse, table, *KEYS, "k_instant", "k é 1")


def test_every_type_reads_back_in_pyiceberg(written):
    table, output = written
    # PyIceberg makes an empty list of any null list of structs, whoever wrote it.
    name = "many_records"
    filled = pa.array([row or [] for row in listed(table[name])], table[name].type)
    table = table.set_column(table.schema.get_field_index(name), name, filled)
    assert not differences(readers.columns_of(in_pyiceberg(output).scan().to_arrow()), table)


def test_every_type_reads_back_in_spark(written, sql):
    table, output = written
    assert not differences(readers.columns_of(sql(f"SELECT * FROM {in_spark(output)}")), table)


def test_spark_computes_the_same_partitions(partwise, warehouse, sql):
    times = [datetime(1969, 12, 31, 23, 59, 59, 1), datetime(2027, 1, 2, 13), datetime(1900, 1, 1)]
    columns = {
        "n": pa.array([-11, 0, 2**31 - 1, None], pa.int32()),
        "s": ["李雷/ab", "", "x", None],
        "d": pa.array([Decimal("-0.05"), Decimal("14.20"), Decimal(0), None], pa.decimal128(9, 2)),
        "b": [b"\0\1", b"", b"\xff", None],
        **{name: [*times, None] for name in "tuv"},
        "w": [*(time.date() for time in times), None],
    }
    terms = [f"bucket(7,{name})" for name in "nsdbtw"] + [f"truncate(2,{name})" for name in "nsd"]
    terms += ["hour(t)", "day(u)", "month(v)", "year(w)"]
    name = in_spark(write(partwise, warehouse, pa.table(columns), *terms))
    sql(f"INSERT INTO {name} SELECT * FROM {name}")
    assert sql(f"SELECT file_count FROM {name}.partitions")[0].to_pylist() == [2] * 4


def test_filters_skip_files_and_find_the_right_rows(partwise, warehouse, sql):
    table = test_filters.sample()
    output = write(partwise, warehouse, table, "k")
    # Iceberg cannot push a filter through the limit. Zero is left out, as it orders -0.0 below 0.0.
    for where in (where for where in test_filters.FILTERS if where[2] != 0 or where[0] != "number"):
        test, name = readers.condition(output, where, "spark"), in_spark(output)
        sources = [name, f"(SELECT * FROM {name} LIMIT 99)"]
        found, right = (sql(f"SELECT id FROM {s} WHERE {test} ORDER BY id") for s in sources)
        assert found == right, where
    for test, ids in [
        (expressions.GreaterThan("whole", 5), [6]),
        (expressions.EqualTo("price", Decimal("2.56")), [3, 11]),
        (expressions.LessThan("day", date(1902, 1, 1).isoformat()), [2, 6, 10]),
        (expressions.EqualTo("word", test_filters.LONG + "b"), [5]),
    ]:
        scan = in_pyiceberg(output).scan(test)
        assert sorted(listed(scan.to_arrow()["id"])) == ids
        assert len(scan.plan_files()) <= 3, test


class Job:
    """A job that loads a folder of CSV into a table of the catalog."""

    def __init__(self, partwise, folder, url):
        self.partwise, self.folder, self.name = partwise, folder, f"db.{next(NAMES)}"
        self.flags = ["--catalog", url, "--table", self.name]
        self.ids = []

    def command(self, *flags):
        return [self.partwise.binary, "run", self.folder, *self.flags, *flags]

    def add(self, *ids):
        (self.folder / f"{ids[0]}.csv").write_text("id\n" + "".join(f"{n}\n" for n in ids))
        self.ids += ids

    def run(self, *flags):
        self.partwise.call(*self.command(*flags)[1:])


@pytest.fixture
def job(partwise, proxy, tmp_path):
    job = Job(partwise, tmp_path, proxy.url)
    job.add(1)
    job.run()
    return job


def ids_in(catalog, name):
    return sorted(listed(RestCatalog("test", uri=catalog).load_table(name).scan().to_arrow()["id"]))


def once(action):
    """A rule that gives the first commit of a snapshot to `action`."""
    waiting = [action]
    return lambda request: (
        waiting.pop()(request) if request.is_snapshot_commit and waiting else request.forward()
    )


@pytest.mark.parametrize("flags", [(), ("--mode", "overwrite")])
@pytest.mark.parametrize("answer", [None, (502, {}), (409, {})])
def test_a_commit_whose_answer_is_lost_is_there_once(job, proxy, catalog, answer, flags):
    proxy.rule = once(lambda request: request.forward() and answer)
    job.add(2)
    job.run(*flags)
    assert ids_in(catalog, job.name) == [1, 2]


def test_a_commit_that_arrives_after_its_repetition_is_refused(job, proxy, catalog):
    held = []
    proxy.rule = once(held.append)
    job.add(2)
    job.run()
    assert held[0].forward()[0] == 409
    assert ids_in(catalog, job.name) == [1, 2]


@pytest.mark.parametrize("flags", [(), ("--mode", "overwrite")])
def test_another_engine_commits_between_our_read_and_our_write(job, proxy, catalog, sql, flags):
    def interleave(request):
        sql(f"ALTER TABLE rest.{job.name} ADD COLUMN note STRING")
        sql(f"INSERT INTO rest.{job.name} VALUES (9, 'theirs')")
        return request.forward()

    proxy.rule = once(interleave)
    job.add(2)
    job.run(*flags)
    assert ids_in(catalog, job.name) == [1, 2, 9]


def test_another_engine_compacts_and_expires_between_a_crash_and_the_restart(job, proxy, sql):
    def kill(request):
        request.forward()
        process.kill()

    proxy.rule = once(kill)
    job.add(2)
    with subprocess.Popen(job.command()) as process:
        assert process.wait() == -9
    soon = datetime.now(UTC) + timedelta(minutes=1)
    name = f"'rest.{job.name}'"
    sql(f"CALL rest.system.rewrite_data_files({name}, options => map('rewrite-all', 'true'))")
    sql(f"CALL rest.system.expire_snapshots({name}, TIMESTAMP '{soon}', 1)")
    snapshots = RestCatalog("test", uri=proxy.catalog).load_table(job.name).snapshots()
    assert [snapshot.summary.operation.value for snapshot in snapshots] == ["replace"]
    job.add(3)
    job.run()
    assert sql(f"SELECT id FROM rest.{job.name} ORDER BY id")[0].to_pylist() == [1, 2, 3]


def test_sparks_table_is_written_in_its_own_way(partwise, catalog, sql, tmp_path):
    job = Job(partwise, tmp_path, catalog)
    name = f"rest.{job.name}"
    RestCatalog("test", uri=catalog).create_namespace_if_not_exists("db")
    sql(f"""CREATE TABLE {name} (id INT NOT NULL, at TIMESTAMP, who STRUCT<name: STRING>)
        PARTITIONED BY (days(at)) TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')""")
    for number in range(1, 10):
        sql(f"INSERT INTO {name} VALUES ({number}, TIMESTAMP '2027-01-02 03:00:00', NULL)")
    row = {"ID": 10, "at": "2027-01-02T04:00:00Z", "who": {"age": 3, "name": "a"}, "tags": ["x"]}
    (tmp_path / "10.jsonl").write_text(json.dumps(row) + "\n")
    job.run("--mode", "append")
    found = sql(f"SELECT id, who.name, who.age, tags[0] FROM {name} WHERE id = 10").to_pylist()
    assert [*found[0].values()] == [10, "a", 3, "x"]
    assert sql(f"SELECT * FROM {name}.manifests").num_rows == 2

    partwise.call("compact", *job.flags)
    partwise.call("vacuum", *job.flags, "--older-than", "0s")
    files = sql(f"SELECT file_path FROM {name}.files")[0].to_pylist()
    data = Path(files[0].removeprefix("file://")).parents[1]
    assert len(files) == len([*data.rglob("*.parquet")]) == 1
    table = f"STORED AS PARTWISE LOCATION '{catalog}' OPTIONS (table '{job.name}')"
    statements = f"CREATE EXTERNAL TABLE t {table}; INSERT INTO t (id) VALUES (11)"
    assert partwise.call("sql", f"{statements}; SELECT sum(id) FROM t").split()[-1] == "66"

    sql(f"DELETE FROM {name} WHERE id = 3")
    command = [partwise.binary, "sql", f"{statements}; SELECT * FROM t"]
    assert "delete files" in subprocess.run(command, capture_output=True, text=True).stderr
    assert sql(f"SELECT sum(id) FROM {name}")[0].to_pylist() == [66 - 3 + 11]
    job.run("--mode", "overwrite", "--accept-change", "--partition-by", "bucket(2,ID)")
    assert sql(f"SELECT ID, who.age FROM {name}").to_pylist() == [{"ID": 10, "age": 3}]


def test_a_token_is_fetched_renewed_and_never_shown(job, proxy, catalog):
    tokens = []

    def guard(request):
        if request.path == "/v1/oauth/tokens":
            form = parse_qs(request.body.decode())
            if (form["client_id"], form["client_secret"]) != (["me"], ["s3 cr&t"]):
                return 401, {"error": "invalid_client", "error_description": str(form)}
            tokens.append(f"token-{len(tokens)}")
            return 200, {"access_token": tokens[-1], "expires_in": 3600}
        if request.is_snapshot_commit and len(tokens) < 3:
            tokens.append("the earlier one has expired")
        if request.headers["Authorization"] != f"Bearer {tokens[-1]}":
            return 401, {"error": {"message": request.headers["Authorization"]}}
        return request.forward()

    proxy.rule = guard
    job.add(2)
    job.run("--catalog-option", "credential=me:s3 cr&t")
    job.add(3)
    job.run("--catalog-option", f"token={tokens[-1]}")
    assert ids_in(catalog, job.name) == [1, 2, 3]
    for option in ("credential=me:hunter2", "token=hunter2"):
        command = job.command("--catalog-option", option)
        said = subprocess.run(command, capture_output=True, text=True).stderr
        assert "401" in said and "hunter2" not in said, said


def test_requests_are_signed_for_aws(job, proxy, catalog):
    def verify(request):
        fields = request.headers["Authorization"].removeprefix("AWS4-HMAC-SHA256 ").split(", ")
        credential, names, signature = (field.split("=")[1] for field in fields)
        scope = credential.removeprefix("testkey/")
        headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
        digest, method = hashlib.sha256(request.body).hexdigest(), "POST" if request.body else "GET"
        canonical = "\n".join([method, request.path, "", headers, names, digest]).encode()
        text = [request.headers["x-amz-date"], scope, hashlib.sha256(canonical).hexdigest()]
        key = b"AWS4testsecret"
        for part in [*scope.split("/"), "\n".join(["AWS4-HMAC-SHA256", *text])]:
            key = hmac.digest(key, part.encode(), "sha256")
        is_right = key.hex() == signature and scope.endswith("/eu-west-1/glue/aws4_request")
        return request.forward() if is_right else (403, {})

    proxy.rule = verify
    job.add(2)
    store = ["access_key_id=testkey", "secret_access_key=testsecret", "region=eu-west-1"]
    store += [f"endpoint={proxy.url}"]
    options = ["rest.sigv4-enabled=true", "rest.signing-name=glue"]
    job.run(*(f"--store-option={s}" for s in store), *(f"--catalog-option={o}" for o in options))
    assert ids_in(catalog, job.name) == [1, 2]


@pytest.fixture
def minio(tmp_path_factory):
    """The endpoint of a store that has the bucket `lake`."""
    folder = tmp_path_factory.mktemp("minio")
    (folder / "lake").mkdir()
    command = [SERVICES / "minio/bin/minio", "server", "--quiet", "--address", "127.0.0.1:19200"]
    env = {"MINIO_ROOT_USER": "vendedkey", "MINIO_ROOT_PASSWORD": "vendedsecret"}
    env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "HOME": str(folder.parent)}
    with subprocess.Popen([*command, folder], env=env) as server:
        for _ in range(100):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", 19200)) == 0:
                    break
            time.sleep(0.1)
        yield "http://127.0.0.1:19200"
        server.kill()


def test_the_catalog_gives_the_credentials_for_the_store(partwise, proxy, minio, tmp_path):
    keys = {"s3.access-key-id": "vendedkey", "s3.secret-access-key": "vendedsecret"}
    store = {"s3.endpoint": minio, "s3.region": "us-east-1"}

    def vend(request):
        status, body = request.forward()
        if "metadata" in body and request.headers["X-Iceberg-Access-Delegation"]:
            body |= {"config": store, "storage-credentials": [{"prefix": "s3://", "config": keys}]}
        return status, body

    proxy.rule = vend
    job = Job(partwise, tmp_path, proxy.url)
    # These keys are wrong, so only the catalog's can work.
    wrong = [
        "access_key_id=own",
        "secret_access_key=wrong",
        f"endpoint={minio}",
        "region=us-east-1",
    ]
    job.flags += [f"--store-option={setting}" for setting in wrong]
    job.add(1)
    job.run("-o", "s3://lake/clicks")
    job.add(2)
    job.run()
    table = RestCatalog("test", uri=proxy.catalog, **keys, **store).load_table(job.name)
    assert table.location() == "s3://lake/clicks"
    assert sorted(listed(table.scan().to_arrow()["id"])) == [1, 2]
