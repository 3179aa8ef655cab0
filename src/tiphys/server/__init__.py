"""The listener of `tiphys serve`."""
