"""A model's scores on other CPUs than this one, under emulation."""

import argparse
import json
import shlex
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import crossrank
from crossrank_export.graphs.limits import moves

from .rig import hardware, print_table
from .workload import requests_for

_SCORE = """
import json, sys
import numpy as np
from crossrank import Ranker
ranker = Ranker.load(sys.argv[1])
answers = (ranker.rank(**each)["results"] for each in json.load(open(sys.argv[2])))
in_order = (sorted(each, key=lambda result: result["index"]) for each in answers)
np.save(sys.argv[3], [result["probability"] for each in in_order for result in each])
print(ranker.precision)
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", help="rows from which to make requests")
    parser.add_argument("pythons", nargs="+", help="commands; the others are set against the first")
    options = parser.parse_args()
    version = crossrank.Ranker.load(options.model)._servable.version
    requests = [
        each for size in (10, 100) for each in requests_for(version, options.data, size)[:30]
    ]
    found, rows = [], []
    with TemporaryDirectory() as folder:
        (bodies := Path(folder, "requests.json")).write_text(json.dumps(requests))
        for python in options.pythons:
            command = [*shlex.split(python), "-c", _SCORE, options.model, bodies, f"{folder}/out"]
            precision = subprocess.check_output(command, text=True).strip()
            found.append(np.load(f"{folder}/out.npy")[None])
            rows.append([python, precision, f"{moves(found[0], found[-1]).max():.1g}"])
    print_table(["Python", "`auto` takes", "The logit differs by at most"], rows)
    print(f"{found[0].size:,} candidates; {hardware()}")


if __name__ == "__main__":
    main()
