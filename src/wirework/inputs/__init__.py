"""What a job is given, checked and made ready: options, configs, and rows as tokens."""
