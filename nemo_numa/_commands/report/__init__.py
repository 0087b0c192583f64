"""`nemo-numa report`: what a job's log says of its ranks."""
