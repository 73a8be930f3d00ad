"""The tests' made-up data, whose truth is known, and their servers."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import populations
from servers import Reviewed, Served, ray_nodes, ray_workers
from worlds import World

__all__ = ["Reviewed", "Served", "World", "populations", "ray_nodes", "ray_workers"]
