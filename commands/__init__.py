"""Chat commands, one function each, and the words that the bot itself says."""
