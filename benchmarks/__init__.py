"""Headrace against tuned Airflow and Prefect, in one run: `python -m benchmarks`. See docs/benchmarks.md."""
