"""NVIDIA's DRA driver, version 0.5: GPUs as claims, and ComputeDomains."""
