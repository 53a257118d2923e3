"""The Python client. Import `Client`, `AsyncClient` and `HubbubError` from `hub`."""
