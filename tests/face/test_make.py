import subprocess

from tests.harness import ROOT


def test_make_refuses_a_python_without_wheels_before_it_builds_anything(tmp_path):
    (python := tmp_path / "python").write_text("#!/bin/sh\necho Python 3.10.4\n")
    python.chmod(0o755)
    command = ["make", "demo", f"PYTHON={python}", f"VENV={tmp_path / 'venv'}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode
    assert "needs Python 3.14" in done.stdout
    assert "3.10.4" in done.stdout
    assert not (tmp_path / "venv").exists()
