"""What an operator watches: health, metrics and alerts."""
