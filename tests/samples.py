"""Sample images, files and model outputs that tests of several folders share."""

import csv
import struct
import zlib
from pathlib import Path

import numpy as np
from worlds import paint

from embedding_density.models import inference
from embedding_density.models.fingerprint import load_recorded

MARKUP = "<img src=x onerror=alert(1)>"
STORED = sorted((Path(__file__).parent / "stored").iterdir())
PICTURE = paint("red", np.random.default_rng(0), 64).crop((0, 0, 64, 48))
IMAGES = [paint(color, np.random.default_rng(0), 300).crop((0, 0, 300, 260)) for color in ("red", "green", "blue")]


def outputs(model, role):
    loaded = load_recorded(model, role, "cpu")[0]
    return np.concatenate([batch.outputs[role] for batch in inference.run_models({role: loaded}, IMAGES, range(3))])


def png_file(path, width, height, depth, rows):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b""))
    return path


def write(path, rows, header=("text", "label")):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter="\t" if str(path).endswith("tsv") else ",").writerows([header, *rows])
    return path
