"""The loop that joins the engine, the store and an executor. It runs none of the users' code."""
