"""Real servers on loopback: ours, SeaweedFS for S3, and Ray nodes. The benchmarks use them too."""

import contextlib
import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import httpx
import psutil

TOKEN = "a-secret-of-enough-length"


def wait_until(is_so, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := is_so()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def free_ports(number):
    """Below the range that outgoing connections draw from, so that none takes one before its server does."""
    ports = []
    for port in random.SystemRandom().sample(range(20_000, 32_000), 1000):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.append(port)
        if len(ports) == number:
            return ports


def listening_addresses(pid):
    """Of a process and all that it started."""
    addresses = set()
    for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            addresses |= {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"}
    return {address.removeprefix("::ffff:") for address in addresses}


class Served:
    """`embedding-density serve` in a process of its own."""

    COMMAND = "serve"

    def __init__(self, gate, *options, token=None, wait=True):
        self._log = tempfile.NamedTemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-m", "embedding_density", self.COMMAND, *map(str, (gate, "--port", 0, *options))],
            stderr=self._log,
            env=os.environ | {"EMBEDDING_DENSITY_TOKEN": token or ""},
        )
        found = wait_until(lambda: re.search(r"http://\S+:(\d+)\n", self.log) or self.process.poll() is not None)
        assert found is not True, self.log
        self.url, self.port = found[0].strip(), int(found[1])
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False, limits=httpx.Limits())
        if wait:
            wait_until(lambda: self.http.get("/health").is_success)

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def metric(self, name):
        return float(re.search(rf"^embedding_density_{re.escape(name)} (\S+)", self.http.get("/metrics").text, re.M)[1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()
            self.http.close()
        assert "Traceback" not in self.log, self.log


class Reviewed(Served):
    """`embedding-density review` in a process of its own."""

    COMMAND = "review"

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, wait=False, **options)

    def cards(self, **filters):
        return self.http.get("/items", params={"limit": 200} | filters).raise_for_status().json()["cards"]

    def label(self, card, label):
        return self.http.post("/label", json={"key": card["key"], "label": label, "previous": card["label"]})

    def label_all(self, truth=lambda card: card["id"].partition("/")[0]):
        while cards := self.cards(status="open"):
            for card in cards:
                self.label(card, truth(card)).raise_for_status()


class S3:
    """SeaweedFS with one bucket, `data`. It can be killed, and started again on the same files."""

    def __init__(self, folder):
        self._folder, self._ports = folder, free_ports(8)
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports[6]}",
            "AWS_ACCESS_KEY_ID": "the-test-key-id",
            "AWS_SECRET_ACCESS_KEY": "the-test-secret",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self):
        from pyarrow import fs

        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        options = dict(zip(names, self._ports, strict=True)) | {
            "ip": "127.0.0.1",
            "dir": self._folder,
            "s3.port.iceberg": 0,
            "master.telemetry": "false",
            "master.electionTimeout": "500ms",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 32,
            "volume.minFreeSpace": 0,
            "filer.localSocket": self._folder / "filer.sock",
            "s3.localSocket": self._folder / "s3.sock",
        }
        self.files = fs.S3FileSystem(
            access_key=self.environment["AWS_ACCESS_KEY_ID"],
            secret_key=self.environment["AWS_SECRET_ACCESS_KEY"],
            endpoint_override=self.environment["AWS_ENDPOINT_URL"],
            region="us-east-1",
            allow_bucket_creation=True,
            allow_delayed_open=True,
        )
        command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        log = self._folder / "weed.log"
        for _ in range(3):  # on a busy machine it sometimes does not come up
            with log.open("w") as output:
                environment = os.environ | self.environment
                self.process = subprocess.Popen(
                    command, cwd=self._folder, env=environment, stdout=output, stderr=output
                )
            with contextlib.suppress(AssertionError):
                wait_until(self._takes_a_file, 60)
                return self
            self.kill()
        raise AssertionError(log.read_text()[-3000:])

    def _takes_a_file(self):
        with contextlib.suppress(OSError):
            self.files.create_dir("data")
            self.put("data/ready", b"yes")
            return True

    def put(self, key, content):
        with self.files.open_output_stream(key, compression=None) as file:
            file.write(content)

    def upload(self, folder, prefix):
        for file in Path(folder).rglob("*.*"):
            self.put(f"{prefix}/{file.relative_to(folder)}", file.read_bytes())
        return f"s3://{prefix}"

    def kill(self):
        self.process.kill()
        self.process.wait()


class SlowLink:
    """A way to a port on loopback that carries only so many bytes a second each way, and can be made to go silent."""

    def __init__(self, port, bytes_a_second):
        self._port, self._rate, self._listener = port, bytes_a_second, socket.create_server(("127.0.0.1", 0))
        self.url, self.is_silent = f"http://127.0.0.1:{self._listener.getsockname()[1]}", False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self._listener.accept()[0]:
                far = socket.create_connection(("127.0.0.1", self._port))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(8192):
                time.sleep(len(data) / self._rate)
                if not self.is_silent:
                    target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def close(self):
        self._listener.close()


@contextlib.contextmanager
def ray_nodes(cores):
    """A head node with no cores, and one more node for each entry of `cores`."""
    from ray.cluster_utils import Cluster

    from embedding_density.cluster.connect import on_loopback

    with on_loopback():
        small = {"object_store_memory": 200 << 20}
        cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False, **small})
        try:
            for each in cores:
                cluster.add_node(num_cpus=each, **small)
            yield cluster
        finally:
            cluster.shutdown()


def ray_workers():
    """Of the nodes that this process started, those that are in the middle of a piece."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess, IndexError):
            found += [process] if "MapBatches(Worker)" in process.cmdline()[0] else []
    return found
