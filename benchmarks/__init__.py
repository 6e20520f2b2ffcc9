"""Speed and memory, beside the peers that do the same jobs. `python -m benchmarks --help` says how to run it."""
