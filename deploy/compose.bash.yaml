# Lets bubblewrap work inside the container, which gives the agent `bash`. docs/install.md says what that costs.
# docker compose -f compose.yaml -f deploy/compose.bash.yaml up -d
services:
  hubbub: &nesting
    security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
  worker-1: *nesting
  worker-2: *nesting
