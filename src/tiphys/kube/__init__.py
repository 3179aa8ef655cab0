"""The Kubernetes API: credentials, requests, discovery, watches and writes."""
