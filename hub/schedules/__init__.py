"""Reminders and agent runs at set times.

toolset   the agent's tool, and the way in for commands and the queue
managing  makes and changes jobs, with `checking` and `wording`
clock     turns due times into inbox rows
running   carries one out, with `sources`, `turn` and `pacing`
posts     queues the result, and follows it until it has arrived
"""
