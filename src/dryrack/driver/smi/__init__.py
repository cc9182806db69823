"""`nvidia-smi`, one file for each form of its output."""
