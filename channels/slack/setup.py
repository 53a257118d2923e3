"""The settings, and the app that an operator creates in Slack."""

from pydantic import SecretStr

from channels.settings import ChannelSettings, Url


class SlackSettings(ChannelSettings):
    bot_token: SecretStr
    app_token: SecretStr
    api_base: Url = "https://slack.com"
    client_id: str = ""  # these two let other workspaces install the app
    client_secret: SecretStr | None = None


SCOPES = {
    "app_mentions:read": "hear mentions",
    "channels:history": "read public channels",
    "channels:read": "catch up on public channels",
    "chat:write": "answer",
    "commands": "offer /hubbub",
    "files:read": "open files",
    "files:write": "send files",
    "groups:history": "read private channels",
    "groups:read": "catch up on private channels",
    "im:history": "read direct messages",
    "im:read": "catch up on direct messages",
    "im:write": "start direct messages",
    "mpim:history": "read group messages",
    "mpim:read": "catch up on group messages",
    "users:read": "know people's names and languages",
}
_SCOPE_LINES = "\n".join(f"      - {scope}" for scope in SCOPES)

MANIFEST = f"""\
display_information:
  name: Hubbub
  description: Your team's AI agent
features:
  bot_user:
    display_name: hubbub
    always_online: true
  app_home:
    home_tab_enabled: true
    messages_tab_enabled: true
    messages_tab_read_only_enabled: false
  slash_commands:
    - command: /hubbub
      description: Give Hubbub a command
      usage_hint: help
      should_escape: false
oauth_config:
  scopes:
    bot:
{_SCOPE_LINES}
settings:
  socket_mode_enabled: true
  interactivity:
    is_enabled: true
  event_subscriptions:
    bot_events:
      - app_home_opened
      - app_mention
      - app_uninstalled
      - message.channels
      - message.groups
      - message.im
      - message.mpim
      - tokens_revoked
      - user_change
"""

STEPS = f"""\
1. Open https://api.slack.com/apps, choose **Create New App**, then **From a manifest**, and paste the YAML below.
2. Under **Basic Information**, generate an app-level token with the scope `connections:write`. \
It starts with `xapp-` and is `app_token`.
3. Under **Install App**, install it to your workspace. The Bot User OAuth Token starts with `xoxb-` and is `bot_token`.
4. Write to the bot, or invite it to a channel with `/invite @hubbub`.

```yaml
{MANIFEST}```
"""
