"""ApplicationSets: the calls of the API, and the checks of `doctor` and `migrate check`."""
