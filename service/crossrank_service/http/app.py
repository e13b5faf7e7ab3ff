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
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException

from ..errors import UnknownModelError
from ..model.config import Reading
from ..serving.admission import Admission
from ..serving.feed import Feed
from ..serving.metrics import Metrics
from ..serving.request_log import RequestLog
from ..serving.scratch import Scratch
from ..serving.servable import Servable
from ..serving.settings import Settings
from ..serving.watcher import VersionWatcher
from . import inference_protocol as v2
from .clients import Clients
from .openapi import add_scoring_routes
from .router import Router
from .scoring import error_body


def create_app(settings: Settings, shared: Path, for_counts: Path) -> FastAPI:
    scratch = Scratch(shared), Scratch(for_counts)
    metrics = Metrics(shared)
    feed = Feed(settings, for_counts, metrics) if settings.feedback else None
    request_log = RequestLog(settings, metrics) if settings.request_log else None
    watcher = VersionWatcher(settings, scratch, metrics, feed)
    name, release = v2.model_name(settings), package_version("crossrank")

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
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
    )

    def servable() -> Servable:
        if (in_service := watcher.in_service) is None:
            raise HTTPException(503, "no model is ready")
        return in_service.servable

    def openapi() -> dict[str, Any]:
        servers = [{"url": settings.root_path}] if settings.root_path else None
        document = get_openapi(title=app.title, version=release, routes=app.routes, servers=servers)
        return add_scoring_routes(document, quote(name), servable(), feed is not None)

    app.openapi = openapi  # type: ignore[method-assign]

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(Path(__file__).with_name("page.html").read_bytes())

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
        return {"ready": bool(servable())}

    @app.get("/metrics", response_class=Response)
    async def scrape() -> Response:
        """Prometheus metrics, over all workers."""
        return Response(metrics.page(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/model")
    async def model() -> dict[str, Any]:
        """The version that is being served, with a request that works under `example`."""
        return _card(name, servable())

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
        v2.check_model(name, served := servable().version, model, version)
        return v2.metadata(name, served)

    @app.get("/v2/models/{model}/config", responses=not_found)
    @app.get("/v2/models/{model}/versions/{version}/config", include_in_schema=False)
    async def model_config(model: str, version: str = "") -> dict[str, Any]:
        """The metadata again, as Triton's clients expect it."""
        return v2.configuration(await model_metadata(model, version))

    @app.get("/v2/models/{model}/ready", responses=not_found)
    @app.get("/v2/models/{model}/versions/{version}/ready", include_in_schema=False)
    async def model_ready(request: Request, model: str, version: str = "") -> dict[str, Any]:
        v2.check_model(name, servable().version, model, version)
        return {"name": name, **await ready(request)}

    return app


def _card(name: str, servable: Servable) -> dict[str, Any]:
    version, (catalog, users) = servable.version, servable.tables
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
