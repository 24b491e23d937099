"""One module a command, each with a `run()`. Their settings are in `settings`, which loads quickly."""
