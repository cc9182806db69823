"""A small Kubernetes client: requests, informers and work queues over plain dictionaries."""
