"""What the API server calls on a kubelet: logs, exec and attach."""
