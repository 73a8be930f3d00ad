"""Resolve the file paths that a table lists."""

import os

from ..contents import Content, content_stamp, file_at
from ..storage.paths import PathOrS3, is_url
from ..storage.s3 import S3Path


def locate_listed(names: list[str], table_folder: PathOrS3) -> list[Content]:
    """Resolve paths against the table's folder or, if none of the files is there, the working folder."""

    def find(root: str, name: str) -> Content:
        if is_url(name.strip()):
            return file_at(name.strip())
        if os.path.exists(path := os.path.join(root, name)):
            return path
        path = os.path.join(root, name.strip().replace("\\", "/").removeprefix("./"))
        return file_at(path) if is_url(root) else path

    if isinstance(table_folder, S3Path):
        # A table in a store names objects, never this machine's files.
        return [find(str(table_folder), name.lstrip("/")) for name in names]
    beside_table = [find(os.path.abspath(table_folder), name) for name in names]
    if any(map(content_stamp, beside_table)):
        return beside_table
    from_here = [find(os.getcwd(), name) for name in names]
    return from_here if any(map(content_stamp, from_here)) else beside_table
