"""What the API takes and returns. These modules import only pydantic, so a client can use them cheaply."""
