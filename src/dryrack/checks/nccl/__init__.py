"""Running nccl-tests on a cluster, and reading what they print."""
