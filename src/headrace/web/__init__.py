"""The REST API and the pages. They run in a process of their own, and change runs only through `scheduler.client`."""
