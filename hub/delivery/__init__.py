"""From the outbox to the chat: ordering, pacing, retries and previews."""
