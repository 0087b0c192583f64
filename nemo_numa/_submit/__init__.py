"""What runs where the job is submitted."""
