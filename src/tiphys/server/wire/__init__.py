"""Protocol buffers as the argocd client speaks them, to and from Kubernetes-shaped JSON."""
