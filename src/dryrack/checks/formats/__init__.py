"""A report as a file. Text from the cluster stays text in each format."""
