"""Real servers on loopback, and the tests that need them.

run [FILTER]                install, start, run the tests whose names have FILTER, stop
run install NAME...
run start NAME...           returns when they are ready
run stop NAME...            and deletes their data
run interrupt NAME SECONDS  kills one server, and starts it again on its data
run serve NAME FOLDER       one server in the foreground

NAME is minio, azurite, kafka (zookeeper, broker), hdfs (namenode, datanode), metastore or trino;
`install` also takes spark, oldest-spark, delta-spark, iceberg-spark and iceberg-catalog. It needs
Linux with apt, micromamba, npm, Maven, JDK 25 and Python 3.15.

PARTWISE_SERVICES  where they are installed and keep their data [~/.cache/partwise-services]
PARTWISE_KILLS     how many times each crash test kills its job [5]
PARTWISE_COMMAND   the partwise to test [the one that cargo builds]
CARGO              [cargo]
"""

import os
import subprocess
import sys
from pathlib import Path

import processes
from install import HERE, ROOT
from servers import SERVERS


def test(name_filter: str) -> int:
    cargo = [os.environ.get("CARGO", "cargo"), "test", "--test", "it"]
    checkout = HERE.parent.parent
    if failure := subprocess.call([*cargo, "--no-run"], cwd=checkout):
        return failure
    # Other folders have ignored tests too, and several filters would mean any of them.
    listed = subprocess.check_output(
        [*cargo, "-q", "--", "--ignored", "--list", name_filter], cwd=checkout, text=True
    )
    names = [line.split()[0][:-1] for line in listed.splitlines() if line.startswith("servers::")]
    if not names:
        sys.exit(f"no test's name has {name_filter!r}")
    with processes.running(["minio", "azurite", "kafka", "hdfs", "metastore"]):
        # The tests mostly wait, so more of them run at once than there may be cores.
        command = [*cargo, "--", "--ignored", "--test-threads=4", "--exact", *names]
        environment = os.environ | {"PARTWISE_SERVICES": str(ROOT)}
        return subprocess.call(command, cwd=checkout, env=environment)


def serve(name: str, data: Path) -> None:
    data.mkdir(parents=True, exist_ok=True)
    command = SERVERS[name].prepare(data, SERVERS[name].port)
    os.chdir(data)
    os.execvp(command[0], tuple(command))


def main() -> None:
    match sys.argv[1:]:
        case ["install", *names]:
            processes.install(names)
        case ["start", *names]:
            processes.start(names)
        case ["stop", *names]:
            processes.stop(names)
        case ["interrupt", name, seconds]:
            processes.interrupt(name, float(seconds))
        case ["serve", name, folder]:
            serve(name, Path(folder).resolve())
        case []:
            sys.exit(test(""))
        case [name_filter] if not name_filter.startswith("-"):
            sys.exit(test(name_filter))
        case _:
            print(__doc__)


if __name__ == "__main__":
    main()
