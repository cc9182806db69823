"""The acceptance suite: one file a check."""
