"""One `dbt build` that runs each node only when that node's task asks.

This runs in dbt's environment and on its Python, which may be 3.9. It imports nothing of Headrace's.
"""
