"""Serves a sentence-transformers model as /embeddings on loopback: `python embedder.py MODEL PORT`."""

import sys

from aiohttp import web
from sentence_transformers import SentenceTransformer

model = SentenceTransformer(sys.argv[1])


async def embeddings(request):
    vectors = model.encode((await request.json())["input"]).tolist()
    return web.json_response({"data": [{"index": index, "embedding": each} for index, each in enumerate(vectors)]})


app = web.Application()
app.router.add_post("/embeddings", embeddings)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[2]))
