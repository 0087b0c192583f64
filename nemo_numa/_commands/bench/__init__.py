"""`nemo-numa bench`: what remote memory costs on this host."""
