"""Facts and past conversations, each used only for the audience that it came from."""
