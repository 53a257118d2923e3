# Every key of config.yaml. Copy what you need; docs/configuration.md leads to each section's page.
# A line in force shows the default. A line that begins with "#:" is an example: delete those two characters to use it.
# $NAME is a variable from the environment or from .env, which is where secrets belong.
# Edits apply at once, except under server, database, queue, logging, plugins and tracing.

#:timezone: Europe/Berlin            # for budgets and schedules; without it, the machine's
language: en                         # or zh: the bot's own messages, where the person's is not known

# Without this section, OPENAI_API_KEY or ANTHROPIC_API_KEY sets up a model. The first is the default.
#:models:
#:  - name: main
#:    use: langchain_openai:ChatOpenAI   # any LangChain chat model; keys that Hubbub does not know go to it
#:    model: gpt-5
#:    api_key: $OPENAI_API_KEY
#:    context_window: 200000
#:    price: {input: 1.25, output: 10, cached: 0.125, currency: USD}   # for a million tokens
#:    fallbacks: [local]             # tried in order when this one fails
#:    timeout: 180                   # seconds of silence
#:    max_retries: 2
#:  - name: local
#:    model: qwen3
#:    base_url: http://127.0.0.1:8000/v1
#:    supports_tools: true
#:    supports_vision: false
#:    supports_video: false
#:    starts_thinking: false         # true if its chat template opens <think> itself
#:    when_thinking_enabled: {extra_body: {chat_template_kwargs: {enable_thinking: true}}}   # added to the request
#:    when_thinking_disabled: {extra_body: {chat_template_kwargs: {enable_thinking: false}}}

# Without this section, TELEGRAM_BOT_TOKEN, or SLACK_BOT_TOKEN and SLACK_APP_TOKEN, set up a channel.
# All but Feishu and Nostr take api_base, for a gateway or a self-hosted server.
#:channels:
#:  support:                         # any name; these keys are the same for every platform
#:    platform: telegram             # needed only if the name is not the platform's
#:    bot_token: $SUPPORT_BOT_TOKEN
#:    enabled: true
#:    workspace: default             # the team that it belongs to
#:    agent: researcher
#:    model: local
#:    allowed_users: [123456789]     # besides those who were paired; ["*"] is everyone in the world
#:    allowed_bots: []
#:    allow_team: false              # true admits the full members of the bot's own organisation
#:    rate_limit: true               # Hubbub's own pacing and flood limit
#:    proxy: socks5://127.0.0.1:1080 # none connects directly; without it, HTTPS_PROXY counts
#:    ca_file: null                  # a bundle of further certificates
#:  telegram: {bot_token: $TELEGRAM_BOT_TOKEN, rich_messages: false, api_base: "https://api.telegram.org"}
#:  slack:
#:    bot_token: $SLACK_BOT_TOKEN
#:    app_token: $SLACK_APP_TOKEN
#:    client_id: $SLACK_CLIENT_ID    # these two let other teams install the app
#:    client_secret: $SLACK_CLIENT_SECRET
#:  discord: {bot_token: $DISCORD_BOT_TOKEN}
#:  feishu:
#:    app_id: $FEISHU_APP_ID
#:    app_secret: $FEISHU_APP_SECRET
#:    domain: https://open.feishu.cn # or https://open.larksuite.com
#:    stream_seconds: 1              # between two updates of a card; 0 sends only finished answers
#:  dingtalk:
#:    client_id: $DINGTALK_CLIENT_ID
#:    client_secret: $DINGTALK_CLIENT_SECRET
#:    card_template_id: ""           # with one, answers stream into a card
#:    card_variable: msgContent
#:  wecom: {bot_id: $WECOM_BOT_ID, bot_secret: $WECOM_BOT_SECRET, bot_name: Hubbub}
#:  wechat:
#:    bot_token: $WECHAT_BOT_TOKEN   # `hubbub setup` gets it by a QR code
#:    cdn_base: https://novac2c.cdn.weixin.qq.com/c2c
#:    client_version: 2.4.9
#:  nostr:
#:    private_key: $NOSTR_PRIVATE_KEY
#:    relays: ["wss://relay.example.com"]
#:    blossom_server: https://files.example.com   # for sending files

agent:
  default: default                   # which agent answers
  instructions: ""                   # added to the prompt
  max_steps: 50                      # for one answer
  max_subagents: 3                   # at once, in one turn
#:  tools: {bash: ask, "browser_*": deny}   # allow, ask or deny, by name or pattern

#:agents:                            # each has its prompt in agents/NAME/SOUL.md
#:  researcher: {model: main, tools: ["web_*", read_file], skills: ["*"], own_memory: true}
#:  coder: {outside: claude}         # an outside agent answers in the model's place

roles:                               # lists of names or patterns; null allows everything
  member: {commands: null, tools: null, skills: null, models: null}
  guest:
    commands: [start, help, new, stop, status, language, usage, approve, deny, answer]
    tools: [ls, glob, grep, read_file, write_file, str_replace, present_files, web_search, ask_clarification]
    skills: []
    models: []

budgets:                             # null lifts a limit; costs count only for models with a price
  turn_tokens: 3000000
  user_daily_tokens: 20000000
  chat_daily_tokens: 50000000
  workspace_daily_tokens: 250000000
  installation_daily_tokens: 1000000000
  turn_cost: {USD: 10}
  user_daily_cost: {USD: 50}
  chat_daily_cost: {USD: 100}
  workspace_daily_cost: {USD: 500}
  installation_daily_cost: {USD: 1000}

memory:
  enabled: true
  learn: true                        # from conversations, and not only when asked
  idle_minutes: 10                   # of quiet, before it learns
  profile_tokens: 400
  recall_tokens: 600
#:  embeddings:                      # to recall by meaning too
#:    model: text-embedding-3-small
#:    base_url: https://api.openai.com/v1
#:    api_key: $OPENAI_API_KEY
#:    timeout: 1.5
#:    min_similarity: 0.2
#:    price: 0.02
#:    currency: USD
#:  service:                         # which gets copies of the facts, and helps to recall them
#:    kind: openviking               # or mem0, or mem0-server
#:    base_url: http://127.0.0.1:1933
#:    api_key: $MEMORY_API_KEY
#:    account: null                  # these two are for OpenViking in its trusted mode
#:    user: null
#:    namespace: hubbub
#:    timeout: 1.5
#:    min_score: 0.6

sandbox:
  kind: auto                         # bubblewrap, docker, kubernetes, e2b, sandbox-exec or none; host is no sandbox
  network: false
  max_commands: 8                    # at once
  keep_free_mb: 512                  # of the disk
  timeout: 300                       # seconds; this and the next four are for one command
  memory_mb: 2048
  processes: 256
  file_mb: 1024
  output_mb: 8
  image: docker.io/library/python:3.15-slim   # the rest is for docker, kubernetes and e2b
  max_sandboxes: 8
  idle_seconds: 600
  sync_mb: 1024                      # a thread's files, where they are copied
  docker: {host: null, mount: true}
  kubernetes: {namespace: hubbub-sandboxes, kubeconfig: null, context: null, runtime_class: null}
  e2b: {api_key: null, template: code-interpreter-v1, domain: null}

web:
  search:
    provider: ddgs                   # tavily, brave and infoquest need an api_key, and searxng a base_url
    api_key: ""
    base_url: null
    max_results: 8
  allowed_hosts: []                  # private ones that may be fetched
  proxy_resolves: false              # true only if a proxy looks names up and keeps private hosts out
  timeout: 30
  max_megabytes: 20

browser:
  enabled: false
  executable: ""                     # if Chromium is not on PATH
  cdp_url: ""                        # attach to a running Chrome instead
  sandbox: true                      # Chromium's own
  max_sessions: 8
  idle_minutes: 15

speech:                              # transcribes voice notes
  kind: api                          # or local, or none
  model: ""
  base_url: null
  api_key: null
  language: ""                       # empty: it is detected
  timeout: 300

#:media:                             # servers that speak OpenAI's images and videos APIs; a price is for one result
#:  image:
#:    model: gpt-image-1
#:    base_url: https://api.openai.com/v1
#:    api_key: $OPENAI_API_KEY
#:    price: 0.04
#:    currency: USD
#:    timeout: 600
#:  video: {model: your-model, base_url: "https://video.example.com/v1", api_key: $VIDEO_API_KEY}

skills:
  disabled: []
  second_opinion: false              # the default model also reads what is installed

mcp:                                 # the servers themselves are in mcp.json
  timeout: 60
  connect_timeout: 120
  defer_after: 30                    # with more tools than this, the model searches for them
  allowed_commands: []               # how a command line may begin, unless it comes from mcp.json

outside:                             # coding agents; they run outside the sandbox
  max_sessions: 8
  idle_minutes: 60
  silence_minutes: 30
#:  agents:
#:    claude:
#:      command: claude-agent-acp
#:      args: []
#:      description: Changes code in our repository.
#:      env: {ANTHROPIC_API_KEY: $ANTHROPIC_API_KEY}
#:      cwd: /srv/repository         # without it, a folder of each thread's own
#:      roles: [admin]               # whoever may use it has a shell on this machine
#:      workspaces: [default]
#:      auto_approve: false

lark:                                # each person's own Feishu or Lark documents; off without an app
  app_id: ""
  app_secret: ""
  brand: feishu                      # or lark
  scopes: []
  program: lark-cli
  timeout: 120
  accounts_url: null

schedules:
  max_per_person: 200
  max_running: 20                    # needs a restart
  pause_after_failures: 5
  late_minutes: 120                  # a repeating job that is later than this is missed
  late_minutes_once: 1440

teams:
  history_days: 14                   # for the lines of a group with /history on

server:
  host: 127.0.0.1                    # in a container, 0.0.0.0
  port: 2026
#:  public_url: https://hubbub.example.com   # behind a TLS proxy
  trusted_proxies: [127.0.0.1, "::1"]
  allowed_hosts: []                  # further names for this server
  cors_origins: []
  drain_seconds: 25                  # how long SIGTERM waits for answers in progress

#:database:                          # without it, SQLite; with it, any number of processes
#:  url: $DATABASE_URL               # postgresql://user@host/name; the password goes in PGPASSWORD

queue:
  max_turns: 200                     # at once, in each process
  max_turns_per_chat: 10

retention:
  queue_days: 30                     # finished queue rows and copies of sent files; at least 10
  conversation_days: null            # conversations and their files are kept unless this is set
  audit_days: 365

logging:
  level: info                        # debug, info, warning or error
  format: auto                       # json, text, or auto for text on a terminal

alerts:                              # in the admins' chats
  enabled: true
  repeat_hours: 6
  down_seconds: 120
  dead_letters: 5                    # in a day

#:metrics:
#:  token: $METRICS_TOKEN            # for /metrics; at least 16 characters

#:tracing:                           # each needs its extra; `text: true` also sends what people wrote
#:  opentelemetry: {endpoint: "http://127.0.0.1:4318", headers: {Authorization: $OTLP_AUTHORIZATION}, text: false}
#:  langsmith: {api_key: $LANGSMITH_API_KEY, project: hubbub, endpoint: "https://api.smith.langchain.com"}
#:  langfuse: {public_key: $LANGFUSE_PUBLIC_KEY, secret_key: $LANGFUSE_SECRET_KEY}
#:  monocle: {exporters: [file]}

#:plugins:
#:  - use: house_rules:HouseRules    # installed, or in the home's plugins/
#:    required: true                 # Hubbub does not start without it
#:    config: {rules: No deploys on Fridays.}
