"""From the inbox to the outbox: the queue, turns and commands."""
