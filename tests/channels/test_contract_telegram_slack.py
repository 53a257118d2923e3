import pytest

from tests.channels.contract import ChannelContract


class TestTelegram(ChannelContract):
    @pytest.fixture
    def platform(self, telegram):
        return telegram

    def limit_rate(self, platform):
        async def refuse(method, params):
            if method == "sendmessage":
                platform.intercept = None
                return 429, "Too Many Requests: retry after 1", {"retry_after": 1}
            return None

        platform.intercept = refuse


class TestSlack(ChannelContract):
    secrets = ("bot_token", "app_token")

    @pytest.fixture
    def platform(self, slack):
        return slack

    def limit_rate(self, platform):
        platform.fail["chat.postMessage"].append(429)
