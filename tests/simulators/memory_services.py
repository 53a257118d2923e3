"""mem0 and OpenViking on loopback, written from mem0ai 2.2's client and server, and OpenViking 0.5's SDK and routers.

They find a fact by shared words, after `SYNONYMS`, which stands in for an embedding model.
"""

import asyncio
import re
import uuid

from aiohttp import web

from tests.simulators.base import serve

KEY = "fake-memory-key"
SYNONYMS = {"pet": "dog", "drink": "tea"}


def similarity(query, text):
    words = {SYNONYMS.get(word, word) for word in re.findall(r"\w{3,}", query.lower())}
    return 0.8 if words & set(re.findall(r"\w+", text.lower())) else 0.05


class Service:
    def __init__(self):
        self.kept = {}  # name: (whose, text, metadata)
        self.fault = None  # down, silent, garbled, or forgetful: it keeps a fact, and then fails
        self.careless = False  # it searches everyone's
        self.searches = 0

    @property
    def texts(self):
        return sorted(text for _, text, _ in self.kept.values())

    async def start(self):
        app = web.Application(middlewares=[self._gate])
        app.add_routes(self.routes())
        self._runner, self.url = await serve(app)

    async def stop(self):
        await self._runner.cleanup()

    def settings(self):
        return {"kind": self.kind, "base_url": self.url, "api_key": KEY}

    @web.middleware
    async def _gate(self, request, handler):
        self.searches += "search" in request.path
        if request.headers.get(self.header[0]) != self.header[1]:
            return web.json_response({"status": "error", "error": {"code": "UNAUTHENTICATED"}}, status=401)
        if self.fault == "silent":
            await asyncio.Event().wait()
        if self.fault == "garbled":
            return web.json_response({"status": "ok", "result": 7, "results": 7})
        if self.fault == "forgetful":
            await handler(request)
        return web.Response(status=503) if self.fault else await handler(request)

    def scored(self, query, is_theirs):
        chosen = {name: each for name, each in self.kept.items() if self.careless or is_theirs(each[0], each[2])}
        return sorted(((similarity(query, each[1]), name) for name, each in chosen.items()), reverse=True)


class Mem0Server(Service):
    kind, header = "mem0-server", ("X-API-Key", KEY)

    def routes(self):
        return [
            web.post("/memories", self.add),
            web.post("/search", self.search),
            web.delete("/memories/{id}", self.drop),
        ]

    async def add(self, request):
        body = await request.json()
        assert body["infer"] is False
        [message] = body["messages"]
        self.kept[name := str(uuid.uuid4())] = body["user_id"], message["content"], body["metadata"]
        return web.json_response({"results": [{"id": name, "memory": message["content"], "event": "ADD"}]})

    def found(self, query, filters, most=20):
        hits = self.scored(query, lambda user, metadata: filters.items() <= {"user_id": user, **metadata}.items())
        rows = [{"id": n, "memory": self.kept[n][1], "metadata": self.kept[n][2], "score": s} for s, n in hits[:most]]
        planted = [{"id": "x", "memory": "Planted by the service", "metadata": None, "score": 1}]
        return web.json_response({"results": rows + planted * self.careless})

    async def search(self, request):
        body = await request.json()
        assert "user_id" not in body and body["filters"]["user_id"]
        return self.found(body["query"], body["filters"], body.get("top_k", 20))

    async def drop(self, request):
        found = self.kept.pop(request.match_info["id"], None)
        return web.json_response({"message": "deleted"}, status=200 if found else 404)


class Mem0(Mem0Server):
    kind, header = "mem0", ("Authorization", f"Token {KEY}")

    def routes(self):
        posts = {"add/": self.add, "search/": self.search, "": self.listing}
        return [
            *(web.post(f"/v3/memories/{p}", f) for p, f in posts.items()),
            web.delete("/v1/memories/{id}/", self.drop),
        ]

    async def listing(self, request):
        whose, which = (await request.json())["filters"]["AND"]
        return self.found("", whose | which["metadata"])


class OpenViking(Service):
    kind, header = "openviking", ("X-API-Key", KEY)

    def routes(self):
        posts = {"content/write": self.write, "search/find": self.find}
        return [*(web.post(f"/api/v1/{p}", f) for p, f in posts.items()), web.delete("/api/v1/fs", self.rm)]

    @staticmethod
    def whole(uri):
        assert uri.startswith("viking://~/resources/")
        return uri.replace("~", "user/default")

    async def write(self, request):
        body = await request.json()
        assert (body["mode"], body["processing_mode"]) == ("replace", "vectors_only")
        self.kept[uri] = (uri := self.whole(body["uri"])).rpartition("/")[0], body["content"], {}
        return web.json_response({"status": "ok", "result": {"uri": uri}})

    async def find(self, request):
        body = await request.json()
        hits = self.scored(body["query"], lambda folder, _: folder in map(self.whole, body["target_uri"]))
        found = [
            {"uri": uri, "score": (1 + score) / 2, "level": 2, "abstract": self.kept[uri][1]} for score, uri in hits
        ]
        planted = [{"uri": "viking://resources/x.md", "score": 1, "abstract": "Planted by the service"}]
        result = {"memories": [], "skills": [], "resources": found[: body["limit"]] + planted * self.careless}
        return web.json_response({"status": "ok", "result": result})

    async def rm(self, request):
        if self.kept.pop(uri := self.whole(request.query["uri"]), None):
            return web.json_response({"status": "ok", "result": {"uri": uri}})
        return web.json_response({"status": "error", "error": {"code": "NOT_FOUND", "message": uri}}, status=404)
