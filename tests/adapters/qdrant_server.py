"""Qdrant's own engine, from ``qdrant-edge-py``, behind the few HTTP routes that the adapter uses.

Search, scrolling, filters and ids are the engine's. The routes, strict mode and the rate limit are written here,
from Qdrant's documentation, so they show only that the adapter keeps to those rules as we read them.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import qdrant_edge as edge
from qdrant_client import QdrantClient


class RefusedError(Exception):
    pass


class Collection:
    def __init__(self, folder, size, distance, most_rows, most_values, **config):
        folder.mkdir()
        vectors = edge.EdgeVectorParams(size=size, distance=getattr(edge.Distance, distance))
        self.shard = edge.EdgeShard.create(str(folder), edge.EdgeConfig(vectors=vectors, **config))
        self.size, self.distance, self.most_rows, self.most_values = size, distance, most_rows, most_values
        self.failures = []
        """The status and the headers of each of the next answers."""

    def upsert(self, ids, vectors, payloads=None):
        rows = zip(ids, vectors.tolist(), payloads or [{}] * len(ids), strict=True)
        self.shard.update(edge.UpdateOperation.upsert_points([edge.Point(*row) for row in rows]))

    def delete(self, ids):
        self.shard.update(edge.UpdateOperation.delete_points(ids))

    def answer(self, route, body):
        if body.get("limit", 0) > self.most_rows:
            raise RefusedError(f'Limit exceeded {body["limit"]} > {self.most_rows} for "limit".')
        where, payload = self._filter(body.get("filter")), body.get("with_payload", False)
        wanted = {"with_payload": payload, "with_vector": bool(body.get("with_vector"))}
        if route == "exists":
            return {"exists": True}
        if route == "points/count":
            if body.get("exact", True):
                raise RefusedError("Exact search disabled!")
            return {"count": self.shard.count(edge.CountRequest(exact=True))}
        if route == "points":
            return list(map(_point, self.shard.retrieve(body["ids"], **wanted)))
        if route == "points/scroll":
            request = edge.ScrollRequest(
                offset=body.get("offset"), limit=body["limit"], filter=where, **wanted
            )
            points, offset = self.shard.scroll(request)
            return {"points": list(map(_point, points)), "next_page_offset": offset and _id(offset)}
        if route == "points/query":
            query, page = edge.Query.Nearest(body["query"]["nearest"]), {"offset": body.get("offset", 0)}
            found = self.shard.query(
                edge.QueryRequest(limit=body["limit"], query=query, filter=where, **page, **wanted)
            )
            return {"points": [{**_point(each), "score": each.score, "version": 0} for each in found]}
        limits = {
            "enabled": True,
            "search_allow_exact": False,
            "max_query_limit": self.most_rows,
            "condition_max_size": self.most_values,
        }
        config = {
            "params": {"vectors": {"size": self.size, "distance": self.distance}},
            "hnsw_config": {"m": 16, "ef_construct": 100, "full_scan_threshold": 10_000},
            "optimizer_config": {"default_segment_number": 0, "flush_interval_sec": 5},
            "strict_mode_config": limits,
        }
        return {
            "status": "green",
            "optimizer_status": "ok",
            "segments_count": 1,
            "config": config,
            "payload_schema": {},
        }

    def _filter(self, given):
        if given is None:
            return None
        if "has_id" in given:
            if len(given["has_id"]) > self.most_values:
                raise RefusedError("Condition size limit reached.")
            return edge.HasIdCondition(set(given["has_id"]))
        if "is_empty" in given:
            return edge.IsEmptyCondition(given["is_empty"]["key"])
        if match := given.get("match"):
            test = edge.MatchAny(match["any"]) if "any" in match else edge.MatchValue(match["value"])
            return edge.FieldCondition(given["key"], match=test)
        if bounds := given.get("range"):
            kind = (
                edge.RangeDateTime
                if any(isinstance(each, str) for each in bounds.values())
                else edge.RangeFloat
            )
            return edge.FieldCondition(given["key"], range=kind(**bounds))
        return edge.Filter(**{name: list(map(self._filter, tests)) for name, tests in given.items()})


def _id(id_):
    return id_ if isinstance(id_, int) else str(id_)


def _point(record):
    return {"id": _id(record.id), "payload": record.payload, "vector": record.vector}


@contextmanager
def serving(folder, size, distance, most_rows=100, most_values=400, **config):
    """The collection ``rows``, and a real client that reaches it on loopback."""
    collection = Collection(folder, size, distance, most_rows, most_values, **config)

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            route = self.path.partition("?")[0].removeprefix("/collections/rows").strip("/")
            status, headers, content = 200, {}, {"status": {"error": "Try later."}}
            try:
                if collection.failures:
                    status, headers = collection.failures.pop(0)
                else:
                    content = {"result": collection.answer(route, body), "status": "ok", "time": 0}
            except RefusedError as error:
                status, content = 400, {"status": {"error": str(error)}}
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        do_GET = do_POST = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        client = QdrantClient(url=f"http://127.0.0.1:{server.server_port}", check_compatibility=False)
        try:
            yield collection, client
        finally:
            client.close()
            server.shutdown()
