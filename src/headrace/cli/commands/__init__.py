"""One module for each command or group, which gives `command`, a function, or `app`, a Typer group.

Only the one that was asked for is imported, and it imports what is slow only when it runs.
"""
