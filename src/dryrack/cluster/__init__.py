"""A cluster on this machine: its binaries, keys and processes, and the wiring of all parts."""
