"""Compares Headrace with real Airflow, which it treats as a black box. Run `python -m comparison --help`."""
