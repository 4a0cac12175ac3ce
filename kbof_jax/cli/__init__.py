"""The `kbof` command: one module for each subcommand."""
