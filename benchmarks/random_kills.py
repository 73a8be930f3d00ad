"""50 kills at random moments of an indexing run. Each is checked, resumed and compared with a whole run."""

import importlib
import os
import sys
import tempfile
from pathlib import Path

from common import scaled

if __name__ == "__main__":
    # Through the environment, so that the processes that are killed find it too.
    os.environ["PYTHONPATH"] = str(Path(__file__).parent.parent / "tests")
    sys.path.insert(0, os.environ["PYTHONPATH"])
    with tempfile.TemporaryDirectory() as scratch:
        counts = importlib.import_module("kills").kill_and_resume(Path(scratch), kills=scaled(50, 1))
    print(f"{len(counts)} kills: nothing lost, nothing twice. Items committed at each, of 300: {counts}")
