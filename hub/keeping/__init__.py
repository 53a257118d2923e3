"""Looking after stored data: backups, copies, retention and erasure."""
