"""The routes of Prometheus metrics. The library is loaded at the first scrape."""

from .routes import Call, Routes, Tag

routes = Routes()


@routes.add("GET", "/metrics", "/metrics/per-object", "/metrics/detailed", tag=Tag.MONITORING)
def scrape(call: Call) -> object:
    from . import exposition

    endpoints = {"per-object": exposition.per_object, "detailed": exposition.detailed}
    last_part = call.request.path.rstrip("/").rpartition("/")[2]
    return endpoints.get(last_part, exposition.aggregated)(call)
