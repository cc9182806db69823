"""What the machines are: pure data and functions, from which every surface derives."""
