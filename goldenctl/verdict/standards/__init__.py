"""What it takes to pass: the standards, their settings and their arithmetic."""
