"""The tests' made-up data, whose truth is known."""

import runpy
from pathlib import Path

World = runpy.run_path(str(Path(__file__).parent.parent / "tests" / "worlds.py"))["World"]
