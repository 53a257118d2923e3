"""What the console, the API, the client and the workbench can do, each written once."""
