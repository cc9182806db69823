"""Validation of any cluster, real or simulated, through the Kubernetes API and pod logs alone."""
