"""What a job needs of its channel."""

from tests.harness import reply, until


async def test_a_persons_zone_comes_from_slack(serve, slack):
    slack.zones["U1"] = "Asia/Tokyo"
    await serve(slack, timezone="UTC")
    assert "Asia/Tokyo" in await reply(slack, "1", "!remind in 10m tea")


async def test_a_job_spends_nothing_while_its_channels_token_is_refused(serve, telegram, model):
    hub = await serve(telegram)
    await reply(telegram, "1", "/schedule in 2s say hello")
    hub.service.links.chats[0].state = "failed"
    await until(lambda: hub.rows("SELECT 1 FROM inbox WHERE kind = 'job' AND state != 'waiting'"))
    assert not model.calls
