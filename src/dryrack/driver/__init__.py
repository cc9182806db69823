"""What a process sees of the hardware: the built-in programs, and the devices they are allowed."""
