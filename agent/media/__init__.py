"""Image and video generation. It runs on the host, so a provider's key never enters the sandbox."""
