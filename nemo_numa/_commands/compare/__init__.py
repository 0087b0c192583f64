"""`nemo-numa compare`: what binding gains for a job."""
