"""`nemo-numa plan` and `capture`: what a job will get, before it queues."""
