"""From a Git repository to manifests."""
