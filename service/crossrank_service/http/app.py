"""The FastAPI application: one worker's life, and every route that does not score."""

import gc
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version as package_version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException

from ..errors import UnknownModelError
from ..model.config import Reading
from ..model.directory import ModelDirectory
from ..serving.admission import Admission
from ..serving.feed import Feed
from ..serving.lineup import InService, Lineup
from ..serving.metrics import Metrics
from ..serving.request_log import RequestLog
from ..serving.settings import Settings
from ..serving.watcher import VersionWatcher
from ..storage.scratch import Scratch
from . import inference_protocol as v2
from .clients import Clients
from .openapi import add_scoring_routes
from .router import Router
from .scoring import error_body

_STATIC = Path(__file__).with_name("static")


def create_app(settings: Settings, shared: Path, for_counts: Path) -> FastAPI:
    scratch = Scratch(shared), Scratch(for_counts)
    metrics = Metrics(shared)
    feed = Feed(settings, for_counts, metrics) if settings.feedback else None
    request_log = RequestLog(settings, metrics) if settings.request_log else None
    watcher = VersionWatcher(settings, scratch, metrics, feed)
    name, release = ModelDirectory(settings.model).name, package_version("crossrank")

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
        admission = Admission(settings, watcher, metrics, request_log)
        watcher.follow()
        gc.freeze()  # or each full collection would walk every imported module, mid-request
        gc.set_threshold(100_000)  # a request's lists make no cycles, and would be walked for none
        sys.setswitchinterval(0.001)  # a request gives up the interpreter a dozen times
        # The loop accepts one connection a turn. With a tile in every turn, a burst of them would
        # wait in the kernel, where not even a 429 reaches them.
        clients = Clients(settings, on_arrival=admission.batcher.make_way)
        yield {"handler": Router(settings, admission, feed, app), "clients": clients}
        for each in (request_log, feed):
            if each:
                each.close()

    app = FastAPIOffline(
        title="crossrank",
        version=release,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
    )
    app.mount("/static", StaticFiles(directory=_STATIC))

    def lineup() -> Lineup:
        if (found := watcher.lineup) is None:
            raise HTTPException(503, "no model is ready")
        return found

    def addressed(model: str, version: str) -> InService:
        v2.check_model(name, model)
        return lineup().named(version) if version else lineup().live

    def openapi() -> dict[str, Any]:
        servers = [{"url": settings.root_path}] if settings.root_path else None
        document = get_openapi(title=app.title, version=release, routes=app.routes, servers=servers)
        if settings.api_key:
            document["security"] = [{"key": []}]
            schemes = {"key": {"type": "http", "scheme": "bearer"}}
            document.setdefault("components", {})["securitySchemes"] = schemes
        return add_scoring_routes(document, quote(name), lineup().live.servable, feed is not None)

    app.openapi = openapi  # type: ignore[method-assign]

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse((_STATIC / "page.html").read_bytes())

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return HTMLResponse((_STATIC / "docs.html").read_bytes())

    @app.get("/healthz")
    @app.get("/v2/health/live")
    async def alive() -> dict[str, bool]:
        """The process is running."""
        return {"live": True}

    @app.get("/readyz", responses={503: {"description": "Starting or stopping."}})
    @app.get("/v2/health/ready", responses={503: {"description": "Starting or stopping."}})
    async def ready(request: Request) -> dict[str, bool]:
        """A model is loaded, and the server is not stopping."""
        if request.state.draining:
            raise HTTPException(503, "the server is stopping")
        return {"ready": bool(lineup())}

    @app.get("/metrics", response_class=Response)
    async def scrape() -> Response:
        """Prometheus metrics, over all workers."""
        return Response(metrics.page(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/model")
    async def model() -> dict[str, Any]:
        """The live version, with a request that works under `example`; and those on trial."""
        return _card(name, lineup())

    @app.get("/v2")
    async def server_metadata() -> dict[str, Any]:
        extensions = ["binary_tensor_data", "model_configuration"]
        return {"name": "crossrank", "version": release, "extensions": extensions}

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        body = error_body(request.scope["raw_path"], error.detail)
        return Response(body, error.status_code, error.headers, "application/json")

    @app.exception_handler(UnknownModelError)
    async def unknown_model(request: Request, error: UnknownModelError) -> Response:
        return await refused(request, HTTPException(404, str(error)))

    not_found: dict[int | str, dict[str, Any]] = {404: {"description": "No such model or version."}}

    @app.get("/v2/models/{model}", responses=not_found)
    @app.get("/v2/models/{model}/versions/{version}", include_in_schema=False)
    async def model_metadata(model: str, version: str = "") -> dict[str, Any]:
        served = addressed(model, version).servable.version
        return v2.metadata(name, served, list(lineup().answering()))

    @app.get("/v2/models/{model}/config", responses=not_found)
    @app.get("/v2/models/{model}/versions/{version}/config", include_in_schema=False)
    async def model_config(model: str, version: str = "") -> dict[str, Any]:
        """The metadata again, as Triton's clients expect it."""
        return v2.configuration(await model_metadata(model, version))

    @app.get("/v2/models/{model}/ready", responses=not_found)
    @app.get("/v2/models/{model}/versions/{version}/ready", include_in_schema=False)
    async def model_ready(request: Request, model: str, version: str = "") -> dict[str, Any]:
        addressed(model, version)
        return {"name": name, **await ready(request)}

    return app


def _card(name: str, lineup: Lineup) -> dict[str, Any]:
    version, (catalog, users) = lineup.live.servable.version, lineup.live.servable.tables
    manifest = version.manifest
    shown = {
        "name",
        "type",
        "context",
        "serve_as",
        "format",
        "matching",
        "timezone",
        "of_clock",
        "item_in",
        "counted",
        "length",
        "last",
        "dim",
        "known",
    }
    return {
        "name": name,
        "version": version.name,
        "canary": lineup.canary and {"version": lineup.canary.name, "share": lineup.share},
        "shadow": lineup.shadow and {"version": lineup.shadow.name},
        "provider": version.provider,
        "precision": version.precision,
        "synthetic": manifest.config.data.synthetic,
        "model": manifest.config.model.model_dump(),
        "metrics": manifest.metrics,
        "labels": manifest.config.data.labels,
        "user": manifest.config.data.user,
        "time": manifest.clock
        and manifest.clock.model_dump(include={"name", "type", "context", "format", "timezone"}),
        "users": users and {"users": users.size, "lacks": users.lacks},
        "item": manifest.config.data.item,
        "counts": manifest.counting and manifest.counting.model_dump(),
        "features": [feature.model_dump(include=shown) for feature in manifest.features],
        "catalog": catalog and {"items": catalog.size, "lacks": catalog.lacks},
        "reading": manifest.config.data.model_dump(
            include={*Reading.model_fields, "impressions", "per_request"}, exclude_defaults=True
        ),
        "example": manifest.example,
    }
