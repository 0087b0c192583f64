"""Answers before a job queues: what each rank would get, and whether binding works here."""
