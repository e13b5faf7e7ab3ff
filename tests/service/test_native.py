"""The kernels' cache, and what loading the package may touch."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import crossrank_service

PROBE = """
from crossrank_service.features import hashing
print(hashing.hash_text("7"), sum(hashing._hash_buffer.stats.cache_hits.values()))
"""
HASH = "3304300704509632909"


@pytest.fixture
def installed(tmp_path):
    source, ignored = Path(crossrank_service.__file__).parent, shutil.ignore_patterns("__pycache__")
    return shutil.copytree(source, tmp_path / "site" / "crossrank_service", ignore=ignored)


def python(code, **variables):
    unset = "NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "ORT_DISABLE_TELEMETRY"
    env = {name: value for name, value in os.environ.items() if name not in unset}
    env |= {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        [sys.executable, "-P", "-c", code], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_kernel_is_cached_until_any_source_that_it_uses_changes(installed):
    assert [python(PROBE, PYTHONPATH=installed.parent) for _ in range(2)] == [
        [HASH, "0"],
        [HASH, "1"],
    ]
    memory = installed / "native" / "memory.py"
    memory.write_text(memory.read_text().replace("b.lshr(", "b.ashr("))
    assert python(PROBE, PYTHONPATH=installed.parent)[1] == "0"


def test_a_read_only_install_with_no_home_starts(installed, tmp_path):
    (installed / "__pycache__").touch()  # a file, which stops root too
    nowhere = {"PYTHONPATH": installed.parent, "HOME": "/dev/null"}
    found = [python(PROBE, TMPDIR=tmp_path, **nowhere) for _ in range(2)]
    assert found == [[HASH, "0"], [HASH, "1"]]
    # Code in a folder that others can write to is never loaded.
    next(tmp_path.glob("crossrank-kernels-*")).chmod(0o777)
    assert python(PROBE, TMPDIR=tmp_path, **nowhere) == [HASH, "0"]


@pytest.mark.parametrize(
    "module",
    [
        "crossrank.ranker",
        "crossrank_service.http.app",
        "crossrank_export.pipeline",
        "bench.workload",
    ],
)
def test_telemetry_is_off_before_onnx_runtime_loads(module):
    """The import is stopped before it happens, so nothing is sent even if this fails."""
    stop = f"""
import os, sys
class Stop:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)
sys.meta_path.insert(0, Stop())
import {module}
"""
    assert python(stop, PYTHONPATH=Path(__file__).parents[2]) == ["1"]


def test_no_request_to_a_warm_servable_waits_for_a_kernel(model, ads, tmp_path):
    code = f"""
import csv, gc, numpy as np, numba, crossrank
from crossrank_service.features.batch import concatenate
rows = list(csv.DictReader(open({str(ads / "test.csv")!r})))[:5]
def compiled():
    kernels = [each for each in gc.get_objects() if type(each) is numba.core.registry.CPUDispatcher]
    return {{(each.__name__, len(each.signatures)) for each in kernels}}
servable = crossrank.Ranker.load({str(model)!r}, precision="int8")._servable
servable.warm_up()
before = compiled()
odd = [{{"title": "a " * 99, "tags": "['a']", "price": "$5", "id": 1.5}}]
for sources in (False, True):
    requests = ({{"candidates": each}} for each in (rows, odd, [{{}}], []))
    batches = [servable.reader.from_python(each, sources).resolution.batch for each in requests]
    for batch in (*batches[:3], concatenate(batches[:3]), batches[0].take(slice(1, 3))):
        servable.predictor.predict_tile(batch, np.zeros((2, len(batch.is_bag))))
print("new:", *(name for name, _ in compiled() - before))
"""
    assert python(code) == ["new:"]
