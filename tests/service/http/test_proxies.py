"""What HTTP's other parties expect: compressing clients, proxies and load balancers."""

import gzip
import json
import re
import zlib
from email.utils import parsedate_to_datetime

import pytest

from crossrank_service.serving.settings import Settings
from tests.harness import Server, Wire

BODY = json.dumps({"candidates": [{"id": "a1", "price": 5}]}).encode()
ZIPPED = gzip.compress(BODY)


@pytest.mark.parametrize(
    ("encoding", "body", "status"),
    [
        ("gzip", ZIPPED, 200),
        ("GZIP", gzip.compress(BODY[:9]) + gzip.compress(BODY[9:]), 200),
        ("deflate", zlib.compress(BODY), 200),
        ("identity", BODY, 200),
        ("gzip", gzip.compress(BODY.ljust(16 << 20)), 200),
        ("gzip", gzip.compress(BODY.ljust((16 << 20) + 1)), 413),
        ("gzip", ZIPPED[:-3], 400),
        ("gzip", ZIPPED + b"more", 400),
        ("gzip", BODY, 400),
        ("br", BODY, 415),
        ("gzip, gzip", gzip.compress(ZIPPED), 415),
    ],
    ids=range(11),
)
def test_a_compressed_body_is_its_contents_within_the_same_limit(server, encoding, body, status):
    response = server.http.post("/rank", content=body, headers={"Content-Encoding": encoding})
    assert response.status_code == status
    if status == 200:
        assert response.json()["results"] == server.rank(json.loads(BODY))["results"]
    if status == 415:
        assert response.headers["accept-encoding"] == "gzip, deflate"


def test_every_failure_under_v2_has_an_error(server, tmp_path):
    infer = "/v2/models/model/infer"
    asked = [("GET", "/v2/nowhere"), ("POST", "/v2"), ("GET", infer), ("POST", infer)]
    responses = [server.http.request(*each) for each in (*asked, ("GET", "/v2/models/x/config"))]
    with Server(tmp_path, until="/healthz", env={"CROSSRANK_API_KEY": "k"}) as empty:
        responses += [empty.http.get(path) for path in ("/v2/health/ready", "/v2/models/model")]
    assert [each.status_code for each in responses] == [404, 405, 405, 400, 404, 503, 401]
    assert all(each.json()["error"] for each in responses)


def test_a_target_may_be_absolute_and_every_answer_is_dated(server):
    with Wire(server) as wire:
        wire.send(Wire.request(BODY).replace(b"/rank", b"http://ranker:8000/rank?a=/b"))
        answers = [wire.response(), wire.send(b"GET HTTP://x/healthz HTTP/1.1\r\n\r\n").response()]
        answers.append(wire.send(b"nonsense").response())
    assert [status for status, _, _ in answers] == [200, 200, 400]
    assert all(parsedate_to_datetime(headers["date"]).year > 2025 for _, headers, _ in answers)


def test_http_1_0_gets_no_100_continue(server):
    message = Wire.request(BODY, "Expect: 100-continue").replace(b"HTTP/1.1", b"HTTP/1.0")
    with Wire(server) as wire:
        wire.send(message[: -len(BODY)])
        server.http.get("/healthz")  # a turn of its loop
        assert wire.send(BODY).response()[0] == 200
        assert wire.response() is None


def test_the_idle_timeout_can_be_set_and_outlasts_a_load_balancers(model):
    assert Settings(model=model).idle_timeout_s > 600
    with Server(model, "--idle-timeout-s", 0.5) as server, Wire(server) as wire:
        assert wire.send(Wire.request(BODY)).response()[0] == 200
        assert wire.response() is None


def test_under_a_prefix_it_works_whether_or_not_the_proxy_strips_that(model):
    with Server(model, "--root-path", "ads/ranker/") as server:
        for prefix in ("/ads/ranker", ""):
            assert server.http.post(f"{prefix}/rank", content=BODY).is_success
            for path in ("/", "/readyz", "/v2/models/model/config"):
                assert server.http.get(prefix + path).is_success
            assert server.http.get(f"{prefix}/openapi.json").json()["servers"] == [
                {"url": "/ads/ranker"}
            ]
            for page in ("/", "/docs"):
                text = server.http.get(prefix + page).text
                links = re.findall('(?:src|href)="(?!data:)([^"]+)"', text)
                assert len(links) > 1
                assert all(server.http.get(f"{prefix}/{link}").is_success for link in links)
                assert not any(link.startswith("/") for link in links)
        assert server.http.get("/ads/ranker").headers["location"] == "/ads/ranker/"
        assert server.http.get("/ads/rankers/readyz").status_code == 404
