"""A model's fast graphs on other CPUs than this one, under emulation."""

import argparse
import shlex
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from crossrank_export.graphs.tuned import tuned_inputs
from crossrank_service.inputs.columns import ColumnReader

from .rig import hardware, print_table
from .workload import Workload

_ROWS = 2000
_RUN = """
import sys
import numpy as np, onnxruntime as ort
version, folder = sys.argv[1:]
def run(name, **inputs):
    return ort.InferenceSession(f"{version}/{name}.onnx").run(None, inputs)[0]
x = dict(np.load(f"{folder}/inputs.npz"))
own = {"candidates": x["candidates"]}
products = run("first-products-int8", **own)
one = run("tuned-int8-one", contexts=x["contexts"][:1], products=products, **own)
np.save(f"{folder}/logits", [run("tuned-int8", **x), one])
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("criteo", type=Path)
    parser.add_argument("pythons", nargs="+", help="commands; the others are set against the first")
    options = parser.parse_args()
    workload, found, rows = Workload(options.criteo), [], []
    version, predictor = workload.opened, workload.opened.predictor
    batch = ColumnReader(version.manifest.signature).read(workload.rows("test"))
    x0 = predictor.embeddings.vectors(predictor.vocabulary.codes(batch.take(slice(_ROWS))))
    with TemporaryDirectory() as folder:
        width = sum(each.dim for each in workload.features if each.context)
        np.savez(f"{folder}/inputs", **tuned_inputs(x0, width))
        for python in options.pythons:
            subprocess.run([*shlex.split(python), "-c", _RUN, version.folder, folder], check=True)
            found.append(np.load(f"{folder}/logits.npy"))
            rows.append([python, f"{np.abs(found[-1] - found[0]).max():.1g}"])
    print_table(["Python", "The logit differs by at most"], rows)
    print(hardware())


if __name__ == "__main__":
    main()
