"""Sample records, dataset layouts, auditing, splitting and forgery synthesis."""
