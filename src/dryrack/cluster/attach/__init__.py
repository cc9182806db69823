"""Simulated nodes in a cluster that the user already has."""
