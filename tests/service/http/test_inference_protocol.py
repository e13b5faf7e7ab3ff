"""The Open Inference Protocol, through NVIDIA's client."""

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.harness import by_index


@pytest.fixture
def client(server):
    connected = triton.InferenceServerClient(f"127.0.0.1:{server.port}")
    yield connected
    connected.close()


def tensors(columns, binary=True):
    inputs = []
    for name, values in columns.items():
        inputs.append(triton.InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype)))
        inputs[-1].set_data_from_numpy(values, binary_data=binary)
    return inputs


def test_health_and_metadata(client, ranker):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("model", ranker.version)
    assert not client.is_model_ready("other")
    extensions = client.get_server_metadata()["extensions"]
    assert extensions == ["binary_tensor_data", "model_configuration"]
    inputs = {
        each["name"]: each["datatype"] for each in client.get_model_metadata("model")["inputs"]
    }
    assert (len(inputs), inputs["price"], inputs["query"]) == (8, "FP64", "BYTES")


@pytest.mark.parametrize("binary", [True, False])
def test_infer_gives_ranks_probabilities_in_input_order(client, server, rows, binary):
    rows = rows[:300]
    columns = {
        "query": np.array(["跑步鞋 running"], object),
        "ad_id": np.array([row["ad_id"] for row in rows], object),
        "price": np.array([[float(row["price"])] for row in rows]),
        "tags": np.array([["eco", "" if at % 2 else "sale"] for at in range(len(rows))], object),
        "advertiser": np.arange(len(rows), dtype=np.int32),
    }
    output = triton.InferRequestedOutput("probability", binary_data=binary)
    result = client.infer("model", tensors(columns, binary), outputs=[output], request_id="r1")
    context = {"query": columns.pop("query")[0]}
    candidates = {name: values.squeeze().tolist() for name, values in columns.items()}
    expected = by_index(server.rank({"context": context, "candidates": candidates}))
    assert result.as_numpy("probability") == pytest.approx(expected, abs=1e-6)
    assert result.get_response()["id"] == "r1"


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("other", {"price": np.ones(2)}, "the model here is 'model'"),
        ("model", {"prise": np.ones(2)}, "did you mean 'price'"),
        ("model", {"price": np.array([1, np.inf])}, r"candidates.price\[1\]"),
        ("model", {"title": np.array([b"\xff"], object)}, "UTF-8"),
        ("model", {"price": np.ones(10_001)}, "over the limit"),
    ],
)
def test_errors_reach_the_client(client, name, columns, message):
    with pytest.raises(InferenceServerException, match=message):
        client.infer(name, tensors(columns))


@pytest.mark.parametrize("data", [b"", b"\xff\xff\xff\xffab", b"\x01\0\0\0a\x01\0", b"\0" * 12])
def test_binary_strings_whose_lengths_lie_are_refused(server, data):
    head = (
        b'{"inputs": [{"name": "title", "shape": [2], "datatype": "BYTES",'
        b'"parameters": {"binary_data_size": %d}}]}' % len(data)
    )
    headers = {"Inference-Header-Content-Length": str(len(head))}
    response = server.http.post("/v2/models/model/infer", content=head + data, headers=headers)
    assert (response.status_code, response.json()["error"][:13]) == (422, "input 'title'")


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_a_request_may_be_compressed(client, algorithm):
    inputs = tensors({"price": np.array([5.0, 80.0])})
    plain = client.infer("model", inputs).as_numpy("probability")
    zipped = client.infer("model", inputs, request_compression_algorithm=algorithm)
    assert zipped.as_numpy("probability").tolist() == plain.tolist()


def test_the_configuration_is_in_tritons_form(client, ranker):
    config = client.get_model_config("model")
    assert config == client.get_model_config("model", ranker.version)
    assert config["max_batch_size"] == 0
    query = {"name": "query", "data_type": "TYPE_STRING", "dims": [-1], "optional": True}
    assert query in config["input"]
    assert config["output"] == [{"name": "probability", "data_type": "TYPE_FP32", "dims": [-1]}]
