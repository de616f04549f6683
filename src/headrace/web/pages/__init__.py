"""The pages. Reading and every form work without scripts, which add live updates, the graph and log search."""

from fastapi import FastAPI

from headrace.web.pages import changes, checks, dag, home, live, people, stored, task

ROUTERS = [module.router for module in (people, home, live, dag, task, checks, changes, stored)]


def add_to(app: FastAPI) -> None:
    """Add every route."""
    for router in ROUTERS:
        app.include_router(router, include_in_schema=False)
