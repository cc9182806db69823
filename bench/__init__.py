"""The speed and memory bars. `make bench` runs them all, and `make bench ONLY=pods` one group."""
