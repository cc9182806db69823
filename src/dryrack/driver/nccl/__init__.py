"""nccl-tests, and the part of NCCL that picks a path."""
