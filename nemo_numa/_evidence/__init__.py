"""Whether a job is bound, and what that gains: audit, report, compare and bench."""
