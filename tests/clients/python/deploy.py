"""Starts the services of the Compose files in deploy/ as local processes, and uses them.

REDIS_SERVER and SERIALOCK_MODULE are the programs to run, and FREE_PORTS is six unused ports.
"""

import os
import re
import shutil
import subprocess

import pytest
import redis
import yaml
from serialock import Serialock

from polling import TIMEOUT, wait_until

PORTS = [int(port) for port in os.environ["FREE_PORTS"].split()]
VARIABLES = {"REDIS_PASSWORD": "redis#secret", "SENTINEL_PASSWORD": "sentinel$secret"}


class Compose:
    """Maps each volume to a directory, and each container's address to a loopback port."""

    def __init__(self, file, directory):
        self.directory = directory
        self.processes = {}
        deploy = shutil.copytree("deploy", directory / "deploy")
        config = deploy / "redis.conf"
        installed_module = "/usr/lib/redis/modules/libserialock.so"
        config.write_text(
            config.read_text().replace(installed_module, os.environ["SERIALOCK_MODULE"])
        )
        (directory / "redis-server").symlink_to(shutil.which(os.environ["REDIS_SERVER"]))
        self.file = deploy / file
        self.services = yaml.safe_load(self.file.read_text())["services"]
        self.ports = dict(zip(self.services, PORTS, strict=False))

    def start(self, name, *extra_arguments):
        service = self.services[name]
        command = service.get("entrypoint", []) + service["command"]
        mounts = {volume.split(":")[1]: volume.split(":")[0] for volume in service["volumes"]}
        data_directory = self.directory / mounts.pop("/data")
        data_directory.mkdir(exist_ok=True)
        for target, source in mounts.items():
            command = [word.replace(target, str(self.file.parent / source)) for word in command]
        environment = {key: self.expand(value) for key, value in service["environment"].items()}
        environment["PATH"] = f"{self.directory}:{os.environ['PATH']}"
        self.processes[name] = subprocess.Popen(
            [*command, *extra_arguments], cwd=data_directory, env=environment
        )

    def expand(self, value):
        for name, service in self.services.items():
            if value == service["environment"].get("ADDRESS"):
                assert value.split()[0] == service["networks"]["default"]["ipv4_address"]
                return f"127.0.0.1 {self.ports[name]}"
        return re.sub(r"\$\{(\w+):[-?](.*)\}", lambda match: VARIABLES.get(*match.groups()), value)

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)


def wait_for_reply(condition):
    def is_met():
        try:
            return condition()
        except redis.ConnectionError:
            return False

    wait_until(is_met)


def test_one_server_continues_after_a_crash(tmp_path):
    with Compose("compose.yaml", tmp_path) as compose:
        assert compose.services["redis"]["labels"] == {
            "org.springframework.boot.service-connection": "redis"
        }
        address = ["--bind", "127.0.0.1", "--port", str(PORTS[0])]
        serialock = Serialock(redis.Redis("127.0.0.1", PORTS[0]), timeout=TIMEOUT)
        series = serialock.series("WT", 0, format="{n}")
        compose.start("redis", *address)
        first, lock = series.next(), serialock.acquire("door", ttl=600)
        compose.kill("redis")
        compose.start("redis", *address)
        assert int(series.next()) > int(first)
        lock.release()


def test_sentinel_replaces_the_primary_and_nodes_keep_their_roles(tmp_path):
    with Compose("sentinel/compose.yaml", tmp_path) as compose:
        servers, sentinels = (
            [name for name in compose.services if name.startswith(kind)]
            for kind in ["redis", "sentinel"]
        )
        sentinel = redis.Sentinel(
            [("127.0.0.1", compose.ports[name]) for name in sentinels],
            sentinel_kwargs={"username": "sentinel", "password": VARIABLES["SENTINEL_PASSWORD"]},
            password=VARIABLES["REDIS_PASSWORD"],
        )
        client = sentinel.master_for("serialock")

        first_primary = redis.Redis(
            "127.0.0.1", compose.ports[servers[0]], password=VARIABLES["REDIS_PASSWORD"]
        )

        def is_monitored_by(node):
            primary, replicas = node.sentinel_master("serialock"), node.sentinel_slaves("serialock")
            link_states = [replica["master-link-status"] for replica in replicas]
            return primary["num-other-sentinels"] == 2 and link_states == ["ok", "ok"]

        for name in servers:
            compose.start(name)
        # Sentinel would otherwise find the replicas only with its next poll, 10 s later.
        wait_for_reply(lambda: first_primary.info("serialock")["serialock_replicas_in_sync"] == 2)
        for name in sentinels:
            compose.start(name)
        wait_for_reply(lambda: all(map(is_monitored_by, sentinel.sentinels)))
        with pytest.raises(redis.AuthenticationError):
            redis.Redis("127.0.0.1", compose.ports[servers[0]]).get("key")
        with pytest.raises(redis.exceptions.NoPermissionError):
            redis.Redis("127.0.0.1", compose.ports[sentinels[0]]).execute_command(
                "SENTINEL FAILOVER serialock"
            )

        serialock = Serialock(client, timeout=3 * TIMEOUT)
        series = serialock.series("WT", 0, format="{n}")
        serials, lock = [series.next()], serialock.acquire("door", ttl=600)
        compose.kill(servers[0])
        serials.append(series.next())
        lock.release()

        # Each file has been rewritten by now, and must still start its node in its present role.
        primary_address = sentinel.discover_master("serialock")
        for name in list(compose.processes):
            compose.processes[name].terminate()
            compose.processes[name].wait()
        for name in compose.services:
            compose.start(name)
        serials.append(series.next())
        assert sentinel.discover_master("serialock") == primary_address
        assert [int(serial) for serial in serials] == sorted({int(serial) for serial in serials})
