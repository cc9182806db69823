"""A stand-in for Volcano: jobs, pod groups and queues, with placement left to kube-scheduler."""
