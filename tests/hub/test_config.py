import re
import ssl

import pytest
import trustme
from aiohttp import web

from hub.config.drafting import Draft
from hub.config.live import Config
from hub.config.reading import read_env
from hub.config.saving import Changed
from hub.home import Home, StartError
from hub.network import open_session
from tests.harness import reply, until
from tests.simulators.model import Answer
from tests.simulators.proxy import Proxy

GOOD = "channels:\n  telegram:\n    bot_token: $BOT_TOKEN\n    allowed_users: [1, '2']\n"


def read(tmp_path, config, env="BOT_TOKEN=1:secret-secret\n", encoding="utf-8"):
    (tmp_path / "config.yaml").write_bytes(config.encode(encoding))
    (tmp_path / ".env").write_bytes(env.encode(encoding))
    return Config(Home(tmp_path)).settings


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ("channels:\n  telegram:\n    bot_token: 1:secret-secret\n   enabled: true\n", "line 4"),
        (GOOD.replace("allowed_users", "alowed_users"), "line 4: channels.telegram.alowed_users: unknown key"),
        (GOOD.replace("BOT_TOKEN", "NOT_SET"), "line 3: channels.telegram.bot_token: $NOT_SET is not set"),
        (GOOD.replace("telegram", "telegarm"), "telegarm is not a platform"),
        (GOOD.replace("1, '2'", "'@ana'"), "@ana is a handle"),
        (GOOD + "    bot_token: 1:secret-secret\n", 'line 5: found duplicate key "bot_token"'),
        ("channels:\n  slack: {bot_token: x}\n", "channels.slack.app_token: this key is missing"),
        ("channels:\n\ttelegram: {}\n", "Line 2 has a tab"),
        (GOOD.replace("token: ", "token:\xa0"), "Line 3 has a special space"),
        (GOOD.replace("    a", "\xa0\xa0\xa0\xa0a"), "Line 4 has a special space"),
        (GOOD.replace("token: ", "token："), "Line 3 has a full-width colon"),
        ("server: {port: many}\n", "line 1: server.port"),
        ("models: [{name: a, use: ChatOpenAI}]", "models.0.use: should be like package.module:Name"),
        ("web: {allowed_hosts: ['a b']}", "web.allowed_hosts.0: should be a name or an IP address"),
        ("agents: {a b: {}}", "agents.a b.[key]: a name may have only letters, digits, - and _"),
        ("modles: []\n", "modles: unknown key"),
        ("models:\n  - model: x\n", "line 2: models.0.name: this key is missing"),
        (GOOD.replace("'2'", "“2”"), "line 4: channels.telegram.allowed_users.1: this is in curly quotes"),
        ("- a list\n", "expected keys"),
        *((f"database: {{url: 'postgresql://u:1{c}secret-secret@db/x'}}", "into PGPASSWORD") for c in "@/?#"),
        *(
            (f"database: {{url: 'postgresql://u{end}'}}", "look like")
            for end in (":secret-secret/x", "?a=b&secret-secret")
        ),
        ("agents: {a: {model: gone}}", "config.yaml: agents.a.model"),
        ("a: &a [*a]\n", "a"),
        ("".join(f"k{n}: &k{n} [{f'*k{n - 1}, ' * 9 if n else 1}]\n" for n in range(9)), "over 100000 values"),
    ],
)
def test_u1_a_mistake_is_named_and_no_secret_is(tmp_path, config, named):
    with pytest.raises(StartError, match=re.escape(named)) as refusal:
        read(tmp_path, config)
    assert "secret-secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("config", "env", "encoding"),
    [
        (GOOD.replace("\n", "\r\n"), "BOT_TOKEN=1:secret-secret\r\n", "utf-8-sig"),
        (f"---\n# 设置\n\n{GOOD}\nserver:\n", "# keys\n\nexport BOT_TOKEN = '1:secret-secret'  # mine", "utf-8"),
        (
            GOOD.replace("[1, '2']", "1, 2").replace("$BOT_TOKEN", "${BOT_TOKEN}"),
            'BOT_TOKEN="1:secret-secret"',
            "utf-8",
        ),
        (GOOD + "  slack: {enabled: no, bot_token: $NOT_SET}\n", "BOT_TOKEN=1:secret-secret", "utf-8"),
    ],
)
def test_files_as_people_save_them_mean_the_same(tmp_path, config, env, encoding):
    [channel] = read(tmp_path, config, env, encoding).channels.values()
    assert (channel.bot_token.get_secret_value(), channel.allowed_users) == ("1:secret-secret", ("1", "2"))


@pytest.mark.parametrize(
    ("env", "named"),
    [
        ("A=1\nBOT_TOKEN: 1:secret-secret\n", "line 2: expected NAME=value"),
        ("A=1\r\n\r\n\r\nset BOT_TOKEN=1:secret-secret\r\n", "line 4: expected NAME=value"),
        ("BOT_TOKEN=“1:secret-secret”\n", "line 1: this is in curly quotes"),
    ],
)
def test_a_broken_env_file_names_its_line(tmp_path, env, named):
    with pytest.raises(StartError, match=rf"\.env, {named}"):
        read(tmp_path, GOOD, env)


@pytest.mark.parametrize("name", ["config.yml", "config.yaml.txt", ".env.txt"])
def test_u1_a_file_under_the_wrong_name_is_not_passed_over(tmp_path, name):
    (tmp_path / name).write_text(GOOD)
    with pytest.raises(StartError, match=f"{name} is not read: rename it"):
        Config(Home(tmp_path))


def test_a_section_that_is_commented_out_leaves_what_the_environment_sets_up(tmp_path):
    assert [*read(tmp_path, "channels:\n  # slack: {}\n", "TELEGRAM_BOT_TOKEN=1:secret-secret").channels] == [
        "telegram"
    ]


def test_saving_replaces_a_secret_in_a_linked_windows_file_and_overwrites_nobody(tmp_path):
    (home := Home(tmp_path / "home")).make()
    (kept := tmp_path / "keys").write_bytes("KEY=old-secret\r\nOTHER=1\r\n".encode("utf-8-sig"))
    home.env.symlink_to(kept)
    first, second = Draft(home), Draft(home)
    first.keep("KEY", secret := "it's \\n #new")
    first.save()
    with pytest.raises(Changed):
        second.save()
    assert (home.env.is_symlink(), b"old-secret" in kept.read_bytes()) == (True, False)
    assert read_env(home) == {"KEY": secret, "OTHER": "1"}


async def test_u1_a_bad_file_stops_the_start(serve):
    hub = await serve(process=True, start=False)
    hub.config["models"][0]["temprature"] = 1
    hub.save()
    code, _, err = await hub.cli("serve")
    assert code == 1
    assert "temprature" in err
    assert "Traceback" not in err


async def test_u1_a_bad_edit_leaves_the_last_good_settings(serve, telegram):
    hub = await serve(telegram)
    for broken in ("channels: [", "", "models: [{name: x, use: 'nowhere:Nothing'}]"):
        (hub.home / "config.yaml").write_text(broken)
        assert "ack1x" in await reply(telegram, str(len(broken) + 1), "ref1x")


async def test_u1_keys_in_the_environment_are_enough(serve, telegram, model):
    hub = await serve(telegram, process=True, start=False)
    (hub.home / "config.yaml").write_text(f"server: {hub.config['server']}")
    hub.env |= {"OPENAI_API_KEY": "sk-fake-999", "OPENAI_BASE_URL": model.url}
    hub.env |= {"TELEGRAM_BOT_TOKEN": telegram.token, "TELEGRAM_API_BASE": telegram.url}
    await hub.start()
    code = (await until(lambda: re.search(r"one-time code: (\S+)", hub.log)))[1]
    await reply(telegram, "1", code)
    assert "ack1x" in await reply(telegram, "1", "ref1x")


async def test_a_second_service_is_refused_on_sqlite(serve):
    code, _, err = await (await serve(database={})).cli("serve")
    assert code == 1
    assert "another Hubbub is" in err


async def test_u4_no_secret_reaches_a_log_or_a_chat(serve, telegram, model):
    async def echo_the_url(method, params):
        telegram.intercept = None
        return 504, f"timed out: /bot{telegram.token}/getUpdates", None

    model.play(Answer("bad key sk-fake-999", status=401))
    hub = await serve(telegram, process=True, logging={"level": "debug"})
    notice = await reply(telegram, "1", "hello")
    telegram.intercept = echo_the_url
    await telegram.drop_connection()
    await until(lambda: "timed out" in hub.log)
    reference = notice.split()[-1]
    traced = (await hub.cli("trace", reference))[1]
    assert "bad key" in traced
    assert any(reference in line and "bad key" in line for line in hub.log.splitlines())
    assert not re.search(f"sk-fake-999|{telegram.token}", hub.log + notice + traced)
    assert "ack1x" in await reply(telegram, "1", "ref1x")


@pytest.mark.parametrize(("variable", "scheme"), [("HTTP_PROXY", "http"), ("all_proxy", "socks5")])
async def test_the_environments_proxy_carries_everything_unless_a_channel_opts_out(
    serve, telegram, slack, model, running, monkeypatch, variable, scheme
):
    proxy = await running(Proxy())
    monkeypatch.setenv(variable, f"{scheme}://127.0.0.1:{proxy.port}")
    hub = await serve(telegram, slack, start=False)
    hub.config["channels"]["telegram"]["proxy"] = "none"
    hub.save()
    await hub.start()
    await until(slack.connected.is_set)
    assert "ack1x" in await reply(slack, "1", "ref1x")
    assert "ack2x" in await reply(telegram, "1", "ref2x")
    assert {f"http://{host}:{port}" for host, port in proxy.targets} == {slack.base, model.url.removesuffix("/v1")}
    assert proxy.bypassed() == []


async def test_tls_sockets_use_https_proxy_and_the_given_ca(running, tmp_path, monkeypatch):
    async def echo(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_str("hello")
        return socket

    authority, context, app = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), web.Application()
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    app.router.add_get("/", echo)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    proxy = await running(Proxy())
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)

    async def greeting(**options):
        async with open_session(**options) as http, http.ws_connect(f"wss://127.0.0.1:{runner.addresses[0][1]}") as ws:
            return await ws.receive_str()

    with pytest.raises(ssl.SSLCertVerificationError):
        await greeting()
    assert await greeting(ca_file=ca_file) == "hello"
    monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))
    monkeypatch.setenv("NO_PROXY", "example.com, 127.0.0.1")
    assert await greeting() == "hello"
    assert len(proxy.targets) == 2
    await runner.cleanup()
