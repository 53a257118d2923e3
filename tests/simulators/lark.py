"""Lark's OAuth server and a stand-in for its CLI, both written from the CLI's source."""

import sys

from aiohttp import encode_basic_auth, web

from tests.simulators.base import serve

APP, SECRET = "cli_fake", "fake-app-secret"
# Unlike the real one it checks no paths and will print its token, so that only the broker stands in the way.
PROGRAM = f"""#!{sys.executable} -S
import os, sys, time
args, token = sys.argv[1:], os.environ["LARKSUITE_CLI_USER_ACCESS_TOKEN"]
if args == ["--version"]:
    sys.exit(print("lark-cli version 1.0.0"))
options = dict(zip(args, args[1:]))
if "--file" in options:
    print(open(options["--file"]).read())
if "--output" in options:
    open(options["--output"], "w").write("downloaded")
if "--debug" in args:
    print(dict(os.environ))
time.sleep(float(options.get("--wait", 0)))
print("ran", args, "as", token.split("-")[1], "generation", token.split("-")[2])
"""


class Accounts:
    def __init__(self):
        self.asked = []  # each link's scopes
        self.answers = {}  # by a link's number: who agreed, or None for a refusal
        self.lifetime, self.down = 7200, False
        self.refresh_tokens = set()

    async def start(self):
        app = web.Application()
        routes = {"v1/device_authorization": self._begin, "v3/token": self._token, "v1/revoke": self._revoke}
        app.add_routes(web.post(f"/oauth/{path}", handler) for path, handler in routes.items())
        self._runner, self.url = await serve(app)

    async def stop(self):
        await self._runner.cleanup()

    def settings(self):
        return {"app_id": APP, "app_secret": SECRET, "accounts_url": self.url}

    async def _begin(self, request):
        if request.headers["Authorization"] != encode_basic_auth(APP, SECRET):
            return web.json_response({"error": "invalid_client"}, status=401)
        self.asked.append((await request.post())["scope"])
        link = f"{self.url}/verify?user_code=CODE{(number := len(self.asked))}"
        answer = {"device_code": f"device-{number}", "verification_uri_complete": link}
        return web.json_response(answer | {"expires_in": 600, "interval": 0.02})

    async def _token(self, request):
        form = await request.post()
        assert (form["client_id"], form["client_secret"]) == (APP, SECRET)
        if self.down:
            return web.Response(status=502)
        if form["grant_type"] == "refresh_token":
            if form["refresh_token"] not in self.refresh_tokens:
                return web.json_response({"code": 20064, "error": "invalid_grant"}, status=400)
            self.refresh_tokens.remove(form["refresh_token"])
            _, who, generation = form["refresh_token"].split("-")
            return self._grant(who, int(generation) + 1)
        if who := self.answers.get(number := int(form["device_code"].removeprefix("device-"))):
            return self._grant(who, 1, scope=self.asked[number - 1])
        error = "access_denied" if number in self.answers else "authorization_pending"
        return web.json_response({"code": 20094, "error": error}, status=400)

    def _grant(self, who, generation, **more):
        self.refresh_tokens.add(refresh := f"refresh-{who}-{generation}")
        tokens = {"access_token": f"access-{who}-{generation}", "refresh_token": refresh}
        return web.json_response({"code": 0, "expires_in": self.lifetime, **tokens, **more})

    async def _revoke(self, request):
        self.refresh_tokens.discard((await request.post())["token"])
        return web.Response(status=502 if self.down else 200)
