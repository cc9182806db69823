"""What users write: the schemas of their files, and readers whose errors name the file and the key."""
