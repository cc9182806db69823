"""Read-only explanations."""
