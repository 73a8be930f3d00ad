"""The real server on loopback, beside `gate.predict` on the same images: dogs, dinov2-small and ResNet-18."""

import asyncio
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from common import heading, machine, memory, row, scaled, timed
from from_tests import Served
from suites import CACHE, data_folder, split

from embedding_density import Gate

CLIENTS, OVERLOAD, SECONDS = 16, 10, scaled(60, 1)


def main(scratch):
    print(machine())
    split("dogs", "base")
    dogs = data_folder() / "dogs"
    gate = Gate.calibrate(
        CACHE / "dogs/base.index",
        dogs / "val",
        classifier="timm/resnet18.a1_in1k",
        only_base_classes=True,
        coverage=0.8,
    )
    gate.save(f"{scratch}/gate.json")
    files = sorted(dogs.glob("test/*/*"))
    with Served(f"{scratch}/gate.json", "--state", f"{scratch}/state") as server:

        def ask(file):
            return server.http.post("/predict", files={"files": (file.name, file.read_bytes())}).json()[0]

        def many_clients():
            with ThreadPoolExecutor(CLIENTS) as pool:
                return list(pool.map(ask, files))

        ask(files[0])
        (direct, expected), (served, rows) = timed(gate.predict, files), timed(many_clients)
        differing = sum(
            (ours["prediction"], ours["reason"]) != (theirs["prediction"], theirs["reason"])
            for ours, theirs in zip(rows, expected, strict=True)
        )
        heading(f"{len(files)} images", "gate.predict", "the server", "")
        rates = len(files) / direct, len(files) / served
        row(
            f"{CLIENTS} clients, images a second",
            *(f"{rate:.2f}" for rate in rates),
            f"{direct / served:.0%}; {differing} decisions differ",
        )
        alone = one_client(gate, ask, files[::6])
        row("one client, median ms", *(f"{each:.1f}" for each in alone), f"{alone[1] - alone[0]:+.1f} ms")

        statuses, sizes = asyncio.run(overload(server, files, OVERLOAD * rates[0]))
        after = one_client(gate, ask, files[::6])
        heading(f"{OVERLOAD * rates[0]:.0f} requests a second for {SECONDS} s", "")
        row("answers", dict(statuses))
        row("resident MB, every 10 s", ", ".join(f"{size / 1e6:.0f}" for size in sizes))
        row("afterwards", f"queue {server.metric('queue_depth'):.0f}, one client {after[1] - after[0]:+.1f} ms")


def one_client(gate, ask, files):
    """In turns, with a pause: each side's idle threads spin for a while, which would slow the other."""
    times = [], []
    for file in files:
        for side, decide in zip(times, (lambda file: gate.predict([file]), ask), strict=True):
            time.sleep(0.25)
            side.append(timed(decide, file)[0] * 1000)
    return [statistics.median(side) for side in times]


async def overload(server, files, rate):
    """Requests come at a fixed rate, whether or not earlier ones were answered."""
    requests = []
    for file in files:
        built = server.http.build_request("POST", "/predict", files={"files": (file.name, file.read_bytes())})
        head = "".join(f"{name}: {value}\r\n" for name, value in built.headers.items())
        requests.append(f"POST /predict HTTP/1.1\r\n{head}\r\n".encode() + built.read())

    async def send(request):
        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
            writer.write(request)
            status = (await asyncio.wait_for(reader.readline(), 60))[9:12].decode()
            writer.close()
        except OSError as error:
            return type(error).__name__
        return status

    started, sent, sizes = time.monotonic(), [], []
    for number in range(int(rate * SECONDS) + 1):
        await asyncio.sleep(started + number / rate - time.monotonic())
        sent.append(asyncio.create_task(send(requests[number % len(requests)])))
        if number % int(rate * 10) == 0:
            sizes.append(memory("VmRSS", server.process.pid))
    return Counter(await asyncio.gather(*sent)), sizes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
