"""The routes."""

from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from nextitem.core.errors import NextItemError
from nextitem.server import metrics, options, schemas
from nextitem.server.guard import Guard, stamped
from nextitem.server.refusal import RefusalError
from nextitem.server.service import Call, Service

_PAGES = Path(__file__).with_name("pages")
_MEDIA = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_PAGE_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'; base-uri 'none'"
_FOUND_ITEMS = 30
_LIMITS = {
    "body_bytes": options.MAX_BODY_BYTES,
    "k": options.MAX_K,
    "items": options.MAX_SESSION_ITEMS,
    "allow_or_exclude": options.MAX_LISTED,
    "batch": options.MAX_BATCH,
    "kept_events": options.MAX_KEPT_EVENTS,
}


class _Route(APIRoute):
    """Hands a body straight to its schema, which takes a third of the time of FastAPI's general way."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        if (schema := self.endpoint.__annotations__.get("body")) is None:
            return super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                body = schema.model_validate_json(request.scope["body"])
            except ValidationError as error:
                raise schema.refusal(error) from None
            return await self.endpoint(body, request)

        return handle


def build(service: Service) -> Guard:
    problem = {"model": schemas.Problem, "description": "A refusal, with its cause and remedy."}
    app = FastAPI(
        title="nextitem",
        version=version("nextitem"),
        description="If the server has an API key, send it as `Authorization: Bearer KEY`.",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": problem, 503: problem},
        exception_handlers={HTTPException: _unrouted, RequestValidationError: _bad_query},
    )
    app.router.route_class = _Route
    _add_answers(app, service)
    _add_descriptions(app, service)
    for path in _PAGES.iterdir():
        route = {"playground.html": "/", "docs.html": "/docs"}.get(path.name, f"/pages/{path.name}")
        app.add_route(route, _page(path), ["GET"], include_in_schema=False)
    return Guard(_passing_errors(app), service, {getattr(route, "path", "") for route in app.routes})


def _add_answers(app: FastAPI, service: Service) -> None:
    @app.post("/v1/recommend", response_model=schemas.Recommended)
    async def recommend(body: schemas.Recommend, request: Request) -> Response:
        """The items most likely to come next in one session."""
        [answer] = await service.recommend(request["call"], [body])
        return stamped(request["call"], answer.to_dict())

    @app.post("/v1/events", response_model=schemas.Accepted)
    async def events(body: schemas.Events, request: Request) -> Response:
        """Adds events to the sessions that the server keeps, and to its log."""
        return stamped(request["call"], await service.record(request["call"], body.events))

    @app.post("/v1/recommend/batch", response_model=schemas.BatchAnswer)
    async def recommend_batch(body: schemas.Batch, request: Request) -> Response:
        """Several sessions at once, answered in order. One bad request refuses the batch."""
        answers = await service.recommend(request["call"], body.requests)
        return stamped(request["call"], {"results": [answer.to_dict() for answer in answers]})

    @app.post("/v1/similar", response_model=schemas.Recommended)
    async def similar(body: schemas.Similar, request: Request) -> Response:
        """The other items that a visitor who has seen only this one is most likely to want."""
        return stamped(request["call"], (await service.similar(request["call"], body.item_id, body)).to_dict())


def _add_descriptions(app: FastAPI, service: Service) -> None:
    @app.get("/healthz", response_model=schemas.Stamped)
    async def health(request: Request) -> Response:
        """Answers once a model is ready."""
        return stamped(request["call"], {"status": "ok"})

    @app.get("/v1/model", response_model=schemas.Description)
    async def describe(request: Request) -> Response:
        """The model that is served, and the server's limits."""
        served = request["call"].served
        description = {
            "model": served.model.training.model,
            "written_at": datetime.fromtimestamp(served.written, UTC).isoformat(timespec="seconds"),
            "training": served.model.training.to_dict(),
            "catalogue_columns": list(served.model.catalogue.columns),
            "event_types": served.model.ids.event_types.ids,
            "explains": served.model.ranker.scorer.explains,
            "shows_users": service.options.show_users,
            "limits": _LIMITS | {"queue_depth": service.options.queue_depth},
        }
        return stamped(request["call"], description)

    @app.get("/v1/items", response_model=schemas.Items)
    def search(request: Request, q: Annotated[str, Query(max_length=options.MAX_ID_LENGTH)] = "") -> Response:
        """The most popular items whose id or title holds every word of q."""
        return _items(request["call"], request["call"].served.search(q, _FOUND_ITEMS))

    @app.get("/v1/history", response_model=schemas.Items)
    def history(request: Request, user: Annotated[str, Query(max_length=options.MAX_ID_LENGTH)]) -> Response:
        """A user's latest items that the model has learned. Only with --show-users."""
        if not service.options.show_users:
            raise RefusalError(403, "Users' histories are not shown. The operator can allow it with --show-users.")
        return _items(request["call"], request["call"].served.history(user.strip(), _FOUND_ITEMS))

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    def prometheus(request: Request) -> Response:
        """Prometheus metrics of all workers."""
        return Response(metrics.report(request["call"].served), media_type=CONTENT_TYPE_LATEST)


def _items(call: Call, items: list[int]) -> Response:
    names, catalogue = call.served.model.ids.items.ids, call.served.model.catalogue
    columns = {name: values for name, values in catalogue.columns.items() if name != "title"}
    rows = [
        {"item_id": names[i], "title": catalogue.title(i), "attributes": {name: of[i] for name, of in columns.items()}}
        for i in items
    ]
    return stamped(call, {"items": rows})


def _page(path: Path) -> Callable[[Request], Coroutine[Any, Any, Response]]:
    content = path.read_bytes()

    async def page(request: Request) -> Response:
        return Response(content, headers={"content-security-policy": _PAGE_POLICY}, media_type=_MEDIA[path.suffix])

    return page


def _passing_errors(app: FastAPI) -> Any:
    """The app less its outermost layer, which would answer every error with a 500 before the guard could word it."""
    inner = app.build_middleware_stack().app  # type: ignore[attr-defined]

    async def call(scope: dict[str, Any], receive: Any, send: Any) -> None:
        scope["app"] = app
        await inner(scope, receive, send)

    return call


async def _unrouted(request: Request, error: Any) -> Response:
    message = f"{error.detail}. /docs lists the paths and their methods."
    return stamped(request["call"], {"error": message}, error.status_code, error.headers)


async def _bad_query(request: Request, error: Any) -> Response:
    problem = error.errors()[0]
    raise NextItemError(f"Cannot use the parameter {problem['loc'][-1]}: {problem['msg'].lower()}.")
