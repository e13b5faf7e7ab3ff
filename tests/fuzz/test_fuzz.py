import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.harness import ROOT


@pytest.mark.skipif(not find_spec("atheris"), reason="atheris has no wheel for this system")
def test_a_short_seeded_run_finds_no_fault_in_the_parsers(tmp_path):
    options = ["-seed=1", "-runs=20000", f"-artifact_prefix={tmp_path}/"]
    # libFuzzer's memory limit reads `ru_maxrss`, which a child inherits from its parent's peak.
    # `timeout` is a small parent in between, so that the limit is of the fuzzer alone.
    done = subprocess.run(
        ["timeout", "1200", sys.executable, "-m", "tests.fuzz.parsers", *options],
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        capture_output=True,
        errors="replace",
    )
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    assert "Done 20000 runs" in done.stderr
