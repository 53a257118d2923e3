"""Voice notes into text, by an OpenAI-compatible server or by Whisper on this machine."""
