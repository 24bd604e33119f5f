"""The user's side of the other samples: every kind of function, from `str` to `Response`."""

from collections.abc import AsyncIterator

from cuepool import MapTaskContext, RecordContext, TaskContext


class Response:
    status = 200


class Client:
    async def get(self, url: str) -> Response:
        return Response()

    async def __call__(self, url: str) -> Response:
        return Response()


URLS = ["a", "b"]


async def discover() -> AsyncIterator[str]:
    yield "a"


async def ping() -> Response:
    return Response()


async def fetch(url: str) -> Response:
    return Response()


def read(url: str) -> Response:
    return Response()


async def post(url: str, body: bytes, tries: int = 1) -> Response:
    return Response()


async def ping_task(ctx: TaskContext) -> Response:
    return Response()


async def fetch_task(url: str, ctx: TaskContext) -> Response:
    return Response()


async def fetch_task_keyword(url: str, *, ctx: TaskContext) -> Response:
    return Response()


def read_task(url: str, ctx: TaskContext) -> Response:
    return Response()


def read_task_keyword(url: str, *, ctx: TaskContext) -> Response:
    return Response()


async def fetch_item(url: str, ctx: MapTaskContext[str]) -> Response:
    return Response()


async def fetch_item_keyword(url: str, *, ctx: MapTaskContext[str]) -> Response:
    return Response()


def read_item(url: str, ctx: MapTaskContext[str]) -> Response:
    return Response()


def read_item_keyword(url: str, *, ctx: MapTaskContext[str]) -> Response:
    return Response()


async def fetch_record(url: str, ctx: RecordContext) -> Response:
    return Response()


def read_record_keyword(url: str, *, ctx: RecordContext) -> Response:
    return Response()


async def fetch_misnamed(url: str, context: TaskContext) -> Response:
    return Response()


def status_of(response: Response) -> int:
    return response.status
