"""A frozen app has cuepool's code, and none of its metadata."""

import importlib.metadata

from cuepool import Pool, otel


async def test_telemetry_works_without_the_packages_metadata(monkeypatch):
    def from_name(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(importlib.metadata.Distribution, "from_name", from_name)
    assert await Pool(1, hooks=otel.hooks()).run(abs, -1) == 1
