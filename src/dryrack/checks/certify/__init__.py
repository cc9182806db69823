"""`dryrack certify`: NCCL certification that names the bad node."""
