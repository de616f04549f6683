"""The only place where users' code runs. It never opens the database.

    supervisor ── warm process ─┬─ spare, waiting for a job
                                ├─ a job: loads the DAG file, then does its work
                                ├─ warm process with heavy libraries ── jobs
                                └─ one load of a file, shared by a fan-out ── jobs

The supervisor talks to the owner, writes the logs and enforces every limit. The warm processes only fork and reap.
"""
