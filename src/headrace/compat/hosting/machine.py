"""This machine and its user, which providers ask Airflow for."""

from getpass import getuser
from socket import getfqdn

__all__ = ["getfqdn", "getuser"]
