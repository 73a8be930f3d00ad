"""A folder of images as shards."""

import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as parquet
from worlds import COLORS


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def as_webdataset(files, path):
    members = {}
    for number, file in enumerate(files):
        members |= {f"{number:04}.cls": file.parent.name.encode(), f"{number:04}.png": file.read_bytes()}
    return write_tar(path, members)


def as_hugging_face(files, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    features = {"image": {"_type": "Image"}, "label": {"names": COLORS, "_type": "ClassLabel"}}
    columns = {
        "image": [{"bytes": file.read_bytes(), "path": file.name} for file in files],
        "label": [COLORS.index(file.parent.name) for file in files],
    }
    table = pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    parquet.write_table(table, path, row_group_size=7)
    return path


def in_three(folder, write, pattern):
    files = sorted(folder.glob("*/*"))
    third = -(-len(files) // 3)
    return [write(files[at * third : (at + 1) * third], pattern.with_name(pattern.name.format(at))) for at in range(3)]
