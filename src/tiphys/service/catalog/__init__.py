"""What apps refer to: projects, repositories, credential templates and clusters."""
