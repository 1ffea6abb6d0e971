"""The S3 servers, on loopback, and the tests' own view of what they hold."""

import json
import signal
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3  # type: ignore[import-untyped]
from botocore.config import Config  # type: ignore[import-untyped]
from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]
from driver.checks import wait_until
from driver.cluster import Port
from driver.processes import Process, Processes
from driver.programs import INSTALLED

BUCKET, KEY, SECRET = "highwater", "tester", "hushed"


class Store(ABC):
    def __init__(self, processes: Processes) -> None:
        self._processes, self.port = processes, Port()
        self.endpoint = f"http://{self.port.address}"
        self.client = boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            region_name="us-east-1",
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=Config(proxies={}, defaults_mode="legacy", retries={"total_max_attempts": 1}),
        )
        self._listener = self._listen()
        wait_until("the S3 server works", self._works)

    @abstractmethod
    def _listen(self) -> Process:
        """Starts the process that has the endpoint's port."""

    def _server(self) -> Process:
        return self._listener

    def _works(self) -> bool:
        self._listener.alive()
        self._server().alive()
        with suppress(BotoCoreError, ClientError):
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket=BUCKET)
            self.client.put_object(Bucket=BUCKET, Key="probe", Body=bytes(100_000))
            return True
        return False

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self._server().signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._server().signal(signal.SIGCONT)

    @contextmanager
    def killed(self) -> Iterator[None]:
        self._listener.kill()
        try:
            yield
        finally:
            self._listener = self._listen()
        wait_until("the S3 server is back", self._works)


class Moto(Store):
    """It has its objects only in memory, so a relay in front of it is killed in its place."""

    def __init__(self, processes: Processes) -> None:
        self._own_port = Port()
        command = [INSTALLED / "moto/bin/moto_server", "--host", "127.0.0.1", "--port", self._own_port.number]
        self._moto = processes.start("moto", command)
        super().__init__(processes)

    def _listen(self) -> Process:
        relay = Path(__file__).with_name("relay.py")
        return self._processes.start("relay", [sys.executable, "-I", relay, self.port.number, self._own_port.number])

    def _server(self) -> Process:
        return self._moto


class SeaweedFs(Store):
    def __init__(self, processes: Processes) -> None:
        # It also takes each port plus 10000, which is above the range of `Port`.
        self._own_ports = {part: Port() for part in ("master", "volume", "filer")}
        (processes.folder / "data").mkdir()
        super().__init__(processes)

    def _listen(self) -> Process:
        user = {
            "name": KEY,
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        users = self._processes.save("s3.json", json.dumps({"identities": [user]}))
        command = [
            *(INSTALLED / "seaweedfs/conda/bin/weed", "server", f"-dir={self._processes.folder / 'data'}"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *(f"-{part}.port={port.number}" for part, port in self._own_ports.items()),
            *("-master.volumeSizeLimitMB=1024", "-volume.max=32"),
            *("-s3", f"-s3.port={self.port.number}", "-s3.port.iceberg=0", f"-s3.config={users}"),
        ]
        return self._processes.start("seaweedfs", command)


STORES: dict[str, Callable[[Processes], Store]] = {"moto": Moto, "seaweedfs": SeaweedFs}


class Bucket:
    """One prefix of a store's bucket."""

    def __init__(self, store: Store, prefix: str) -> None:
        self.store, self.prefix = store, prefix
        self.url = f"s3://{BUCKET}/{prefix}"
        self.login = {
            "remote.storage.endpoint": store.endpoint,
            "remote.storage.access.key.id": KEY,
            "remote.storage.secret.access.key": SECRET,
        }

    def listing(self, folder: str = "") -> dict[str, tuple[int, str, str]]:
        """Each object's size, checksum and time of writing."""
        paginator = self.store.client.get_paginator("list_objects_v2")
        return {
            it["Key"].removeprefix(f"{self.prefix}/"): (it["Size"], it["ETag"], str(it["LastModified"]))
            for page in paginator.paginate(Bucket=BUCKET, Prefix=f"{self.prefix}/{folder}")
            for it in page.get("Contents", [])
        }

    def record_bytes(self) -> int:
        return sum(size for size, _, _ in self.listing("objects/").values())

    def get(self, name: str) -> bytes:
        """Empty if the object has gone since it was listed."""
        with suppress(self.store.client.exceptions.NoSuchKey):
            return bytes(self.store.client.get_object(Bucket=BUCKET, Key=f"{self.prefix}/{name}")["Body"].read())
        return b""

    def put(self, name: str, contents: bytes) -> None:
        self.store.client.put_object(Bucket=BUCKET, Key=f"{self.prefix}/{name}", Body=contents)
