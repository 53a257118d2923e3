"""Code that an operator adds through the `plugins` list of config.yaml."""
