"""The subcommands that use a trained model or its output: `tag`, `score` and `evaluate`."""
