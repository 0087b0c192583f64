"""`nemo-numa check`: try every rank's binding on this host, before the job starts."""
