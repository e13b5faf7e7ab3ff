import os
import socket
from collections import Counter

from tests.harness import ROOT, Server, wait_for


def test_two_replicas_restart_behind_nginx_and_no_request_fails(
    program, model, port, start, under_load, until_the_end, tmp_path, capfd
):
    nginx = program("nginx")

    def replica(*flags):
        return until_the_end(Server(model, "--drain-s", 2, *flags))

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def takes_requests(server):
        before = server.metric("requests_total", status="200")
        wait_for(lambda: server.metric("requests_total", status="200") > before + 20)

    replicas = {"a": replica(), "b": replica()}
    config = (ROOT / "deploy/nginx.conf").read_text()
    for usual, free in {8000: port, 8001: replicas["a"].port, 8002: replicas["b"].port}.items():
        config = config.replace(f":{usual};", f":{free};")
    if os.geteuid() == 0:  # nginx's workers would become nobody, who cannot see into tmp_path
        config += "user root;"
    (tmp_path / "nginx.conf").write_text(config)
    start(nginx, "-p", tmp_path, "-e", "stderr", "-c", tmp_path / "nginx.conf")
    wait_for(is_listening)

    example = replicas["a"].http.get("/model").json()["example"]
    with under_load(f"http://127.0.0.1:{port}/rank", example, connections=8) as rounds:
        for name, old in replicas.items():
            takes_requests(old)
            # As in a cluster, the balancer hears of the stop only after it has begun.
            old.process.terminate()
            wait_for(lambda old=old: old.http.get("/readyz").status_code == 503)
            (down := tmp_path / f"{name}.down").touch()
            assert old.process.wait(timeout=60) == 0
            new = replica("--port", old.port, "--drain-s", 0)
            down.unlink()
            takes_requests(new)

    assert set(sum((each.statuses for each in rounds), Counter())) == {200}
    assert "upstream" not in capfd.readouterr().err, "nginx saw a replica fail"
