"""A stand-in for Kubeflow's MPI operator."""
