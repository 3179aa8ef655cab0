"""Who is told what about an app, and in which words."""
