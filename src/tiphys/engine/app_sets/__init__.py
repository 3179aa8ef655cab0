"""ApplicationSets: from parameters to apps, and what to do about those that exist."""
