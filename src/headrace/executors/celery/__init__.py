"""Celery as a carrier. A message holds only a ticket; results, logs and leases go through the API server."""
