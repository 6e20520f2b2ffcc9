"""The HTTP server: a supervisor that watches the model file, and forked workers that answer."""
