"""Runs scripts in forks of one process that has imported the large libraries, which takes longer than the scripts.

Each line of input is the JSON of a script's command, environment and log file. Each line of output is an exit status.
"""

import json
import os
import runpy
import sys
from pathlib import Path

import timm  # noqa: F401
from sklearn import cluster, linear_model  # noqa: F401
from transformers import AutoImageProcessor, BertModel, Dinov2Model  # noqa: F401


def run(command, environment, log):
    os.environ.update(environment)
    for stream, suffix in ((1, "out"), (2, "err")):
        os.dup2(os.open(f"{log}.{suffix}", os.O_WRONLY | os.O_CREAT), stream)
    sys.argv, sys.path[0] = command, str(Path(command[0]).parent)
    runpy.run_path(command[0], run_name="__main__")
    sys.exit()


if __name__ == "__main__":
    for line in sys.stdin:
        if not (child := os.fork()):
            run(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
