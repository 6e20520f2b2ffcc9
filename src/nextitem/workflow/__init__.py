"""The jobs that the library and the CLI both offer."""
