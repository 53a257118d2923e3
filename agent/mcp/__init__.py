"""Tools from MCP servers. The SDK is imported only once a server is set."""
