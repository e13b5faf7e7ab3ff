"""The reference workload: its model, its requests and its catalogue, made once and kept."""

import json
import shutil
import tomllib
from functools import cached_property

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.csv
from onnxruntime.quantization import quantize_dynamic

import crossrank
from crossrank_export.dataset.log import Log
from crossrank_export.dataset.spool import joined
from crossrank_export.graphs.fast import fast_graph
from crossrank_export.graphs.plain import plain_graph
from crossrank_export.graphs.trace import trace
from crossrank_export.networks.trained import Trained
from crossrank_service.catalog.builder import NO_SOURCES
from crossrank_service.inputs.columns import ColumnReader
from crossrank_service.inputs.side_table import NO_SIDE_TABLES
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.manifest import EMBEDDINGS, GRAPHS, PLAIN_GRAPH
from crossrank_service.model.runtime import TunedGraph
from crossrank_service.model.version import ModelVersion
from crossrank_service.offline.bench import make_requests, read_rows
from crossrank_service.tables.reader import Table

from .rig import BENCH, WORK, write_bodies

CONFIG = BENCH.parent / "examples" / "criteo.toml"
ITEM, ITEMS = "C16", 1_000_000
_DISTINCT = [600, 500, 60000, 30000, 150, 14, 8000, 300, 3, 12000, 4000, 55000, 2900]
_DISTINCT += [26, 5500, 45000, 10, 2700, 1300, 4, 50000, 12, 14, 14000, 50, 11000]


def write_synthetic_log(path, rows, seed):
    """Criteo's shape: a label, 13 skewed integers and 26 hashed categories, some missing."""
    random, logit, columns = np.random.default_rng(seed), np.full(rows, -1.2), []
    for _ in range(13):
        counts = random.lognormal(1.5, 1.5, rows).astype(int)
        logit += 0.1 * (np.arcsinh(counts) - 2)
        columns.append(pa.array(counts, mask=random.random(rows) < 0.2))
    for at, size in enumerate(_DISTINCT):
        world = np.random.default_rng(at)
        drawn = (size ** random.random(rows)).astype(int)
        logit += world.normal(0, 0.2, size)[drawn]
        names = pa.array([f"{each:08x}" for each in world.integers(2**32, size=size)])
        columns.append(names.take(pa.array(drawn, mask=random.random(rows) < 0.1)))
    labels = pa.array((random.random(rows) < 1 / (1 + np.exp(-logit))).astype(int))
    table = pa.table([labels, *columns], names=list(map(str, range(40))))
    options = pa.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with pa.output_stream(path) as out:
        pa.csv.write_csv(table, out, options)


def requests_for(model, data, candidates):
    """As `crossrank bench` makes them, with each row's keys in the order of the log."""
    manifest = model.manifest
    served, table = manifest.signature.inputs(), Table(data, manifest.config.data)
    features = [served[name] for name in table.columns if name in served]
    rows = read_rows(table.head(20_000), features)
    context = [each.name for each in features if each.context]
    return make_requests(rows, context, candidates, min(max(200_000 // candidates, 20), 2000))


def config_of(shape):
    """With the `reference` workload's network, or the `default` one."""
    config = tomllib.loads(CONFIG.read_text())
    return config if shape == "reference" else config | {"model": {}, "train": {"trials": 1}}


class Workload:
    def __init__(self, criteo=None, shape="reference"):
        self.name = "the Criteo sample" if criteo else "a synthetic log of Criteo's shape"
        self.folder = WORK / ("criteo" if criteo else "synthetic")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data = {
            part: (criteo or self.folder) / f"{part}.tsv.gz" for part in ("train", "valid", "test")
        }
        self.model = self.folder / ("model" if shape == "reference" else f"{shape}-model")
        if not (self.model / "CURRENT").exists():
            for seed, (part, path) in enumerate({} if criteo else self.data.items()):
                write_synthetic_log(path, 110_000 if part == "train" else 14_000, seed)
            data = self.data
            crossrank.train(
                data["train"], self.model, valid=data["valid"], config=config_of(shape), item=ITEM
            )
        self.opened = ModelVersion(ModelDirectory(self.model).bundle())
        self.features = self.opened.manifest.features
        self.context = [feature.name for feature in self.features if feature.context]

    def rows(self, part):
        return Table(self.data[part], self.opened.manifest.config.data).head(200_000)

    def requests(self, candidates):
        return requests_for(self.opened, self.data["test"], candidates)

    def bodies(self, candidates):
        return write_bodies(f"objects-{candidates}", self.requests(candidates))

    def bodies_by_id(self, candidates):
        drawn = np.random.default_rng(0).integers(ITEMS, size=(2000, candidates)).tolist()
        requests = [
            {"context": request["context"], "candidates": [f"i{row:07d}" for row in rows]}
            for request, rows in zip(self.requests(1), drawn, strict=True)
        ]
        return write_bodies(f"ids-{candidates}", requests)

    @cached_property
    def catalog(self):
        """A million items, each with the candidate features of a random training row."""
        path = self.folder / "catalog.csv"
        if not path.exists():
            batch = self.rows("train")
            own = {name: each for name, each in batch.columns.items() if name not in self.context}
            del own["label"]
            items = pa.table(own).take(np.random.default_rng(0).integers(len(batch), size=ITEMS))
            ids = pa.array([f"i{row:07d}" for row in range(ITEMS)])
            pa.csv.write_csv(items.drop_columns(ITEM).append_column(ITEM, ids), path)
        return path

    def _indices(self, batch):
        return self.opened.predictor.vocabulary.codes(
            ColumnReader(self.opened.manifest.signature).read(batch)
        ).index

    def _peer_graphs(self, made):
        """The plain graph; that quantised by the book; and the plain graph of the cut tower."""
        folder = self.opened.folder
        shutil.rmtree(made, ignore_errors=True)
        made.mkdir()
        shutil.copy(folder / EMBEDDINGS, made)
        # As ONNX Runtime's guide says for a CPU that may lack VNNI. The tables stay as they are.
        options = {"op_types_to_quantize": ["MatMul"], "per_channel": True, "reduce_range": True}
        quantize_dynamic(onnx.load(folder / PLAIN_GRAPH), made / "quantised.onnx", **options)
        model, data = Trained.load(folder, self.opened.manifest), self.opened.manifest.config
        log = Log.for_validation(
            self.data["valid"], data, self.opened.manifest.signature, NO_SOURCES, NO_SIDE_TABLES
        )
        valid = joined([block for _, blocks in log.examples(model.vocabulary) for block in blocks])
        exact, training = TunedGraph(folder / GRAPHS["fp32"]), self.opened.manifest.training
        fast = fast_graph(trace(model), model, exact, valid, training)
        onnx.save(plain_graph(fast.logit, model, made), made / "factorised.onnx")
        others = {name: str(made / f"{name}.onnx") for name in ("quantised", "factorised")}
        return {"plain": str(folder / PLAIN_GRAPH), **others}

    def write_peer_assets(self):
        """The vocabularies as dictionaries, and the catalogue encoded ahead."""
        batch = self.rows("train")
        (assets := self.model.with_name(f"{self.model.name}-peers")).mkdir(exist_ok=True)
        spec = {
            "graphs": self._peer_graphs(assets / "graphs"),
            "numbers": {},
            "context": {},
            "candidate": {},
        }
        for feature, rows in zip(self.features, self._indices(batch).T.tolist(), strict=True):
            if feature.type == "number":
                spec["numbers"][feature.name] = feature.knots
            else:
                pairs = zip(batch.columns[feature.name].to_pylist(), rows, strict=True)
                part = "context" if feature.context else "candidate"
                spec[part][feature.name] = {value: row for value, row in pairs if row > 1}
        (assets / "encoder.json").write_text(json.dumps(spec))
        items = [
            self._indices(each)[:, len(self.context) :] for each in Table(self.catalog).batches()
        ]
        np.save(assets / "items.npy", np.concatenate(items).astype(np.int64))
        (assets / "ids.json").write_text(json.dumps([f"i{row:07d}" for row in range(ITEMS)]))
        return assets
