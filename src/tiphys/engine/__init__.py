"""What is true and what to do. No I/O and no clock."""
