"""`nemo-numa audit`: are the running ranks where they belong?"""
