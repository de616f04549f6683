"""Ready parts of pipelines, each behind an extra of its own name.

A kit is built on `sdk` and `model` alone. Every task executes its DAG file anew, so importing a kit loads nothing
heavy: its libraries are imported when a task uses them.
"""
