"""The service: settings, admission, the queue, delivery and the command line."""
