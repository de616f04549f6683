"""Users' code in the command's own process, where debuggers and mocks reach it: `headrace python` and `tasks test`."""
