"""Puts the service together."""

import mimetypes
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import resources

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.dependencies.utils import get_flat_params
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from pipeline.console import printable
from pipeline.errors import PcocError
from pipeline.service.action_routes import action_routes
from pipeline.service.actions import Actions
from pipeline.service.page_routes import page_routes
from pipeline.service.program_routes import program_routes
from pipeline.service.questions import Question
from pipeline.service.review import Review
from pipeline.service.safety import Safety

_PAGE = resources.files(__package__) / "page"


def _no_unknown_query(request: Request) -> None:
    fields = get_flat_params(request.scope["route"].dependant)
    if unknown := set(request.query_params) - {field.alias for field in fields}:
        raise HTTPException(422, f"There is no field {min(unknown)[:100]!r}.")


def _refused(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):  # FastAPI's own answer would echo the input, files and all.
        problems = [
            f"{'.'.join(map(str, found['loc'][1:])) or found['loc'][0]}: {found['msg']}" for found in error.errors()[:5]
        ]
        return JSONResponse({"detail": printable("; ".join(problems))}, 422)
    if isinstance(error, Question):
        return JSONResponse({"detail": printable(str(error)), "choices": error.choices}, 409)
    return JSONResponse({"detail": printable(str(error))}, 400 if isinstance(error, PcocError) else 500)


def create_app(review: Review, token: str | None = None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        review.start()
        yield
        review.stop()

    # FastAPI's pages of documentation load scripts from the internet, so only /openapi.json is served.
    app = FastAPI(title="pcoc", version="1", lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(Safety, token=token)
    for kind in (PcocError, OSError, RequestValidationError):
        app.add_exception_handler(kind, _refused)
    actions = Actions(review)
    for routes in (program_routes(review), page_routes(review, actions), action_routes(review, actions)):
        app.include_router(routes, dependencies=[Depends(_no_unknown_query), Depends(review.catch_up)])
    for ending, media in {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}.items():
        mimetypes.add_type(media, ending)  # The registry of Windows may say otherwise.
    app.mount("/page", StaticFiles(directory=str(_PAGE)))

    @app.get("/health")
    def health() -> dict[str, str]:
        """`degraded` if it still predicts, but cannot read its folder or its inbox. GET /review says why."""
        review.catch_up()
        return {"status": "degraded" if review.problem else "ok"}

    @app.get("/", include_in_schema=False)
    def page() -> Response:
        return Response((_PAGE / "index.html").read_bytes(), media_type="text/html")

    return app
