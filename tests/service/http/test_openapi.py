import subprocess
import sys


def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    options = [
        "--checks",
        checks,
        "--seed",
        "1",
        "--max-examples",
        "40",
        "--phases",
        "examples,fuzzing",
    ]
    # A 504 is the right answer to a generated X-Timeout-Ms of 0.
    (tmp_path / "schemathesis.toml").write_text(
        '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "4xx", "504"]\n'
    )
    done = subprocess.run([*command, *options], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert server.metric("requests_total", status="500") == 0
