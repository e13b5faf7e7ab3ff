"""Events to send, and ways to see what they did to the counts."""

import json

import pytest

from crossrank_service.features.keys import key_numbers
from tests.harness import wait_for

USER = {"user_id": "u7"}


def event(request_id, kind, candidates, when=None, **more):
    context = USER | ({} if when is None else {"shown_at": when})
    return {
        "request_id": request_id,
        "event": kind,
        "context": context,
        "candidates": candidates,
    } | more


def send(server, events, status=200):
    response = server.http.post("/feedback", json=events)
    assert response.status_code == status, response.text
    return response.json()


def counts_in(ranker, ad, when):
    """The counted features that a ranker gives its model."""
    servable = ranker._servable
    request = {"context": USER | {"shown_at": when}, "candidates": [{"id": ad}]}
    keys = servable.reader.from_python(request).resolution.batch.by_row()[0]
    return {
        name: key_numbers(keys[at : at + 1])[0] for name, at in servable.signature.counted.items()
    }


def logged(folder):
    lines = (file.read_text().split("\n")[:-1] for file in sorted(folder.iterdir()))
    return [json.loads(line) for each in lines for line in each]


def served_counts(server, folder, ad):
    """The request log's line for a request that is made now."""
    request_id = server.rank({"context": USER, "candidates": [{"id": ad}]})["request_id"]
    return wait_for(lambda: [e for e in logged(folder) if e["served_request_id"] == request_id])[0]


def shown_and_clicked(line):
    """At the longest half-life, over which a test's seconds change next to nothing."""
    return pytest.approx((line["ad_id:shown_1w"], line["ad_id:click_1w"]), rel=2e-3)
