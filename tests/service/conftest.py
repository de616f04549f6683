import pytest

from tests.service.serving import Service

#: A module for DAG files: `mark` appends a line to a file in the scratch folder, and `gate` waits for a file there.
SCRATCH_MODULE = """
import os, time

def mark(name, line="x"):
    with open(os.path.join(os.environ["SCRATCH"], name), "a") as file:
        file.write(f"{line}\\n")

def is_open(name):
    return os.path.exists(os.path.join(os.environ["SCRATCH"], name))

def gate(name="gate"):
    while not is_open(name):
        time.sleep(0.02)
"""


@pytest.fixture
def home(either_home):
    return either_home


@pytest.fixture
def service(home):
    """A scheduler that has not been started."""
    home.write(SCRATCH_MODULE, "scratch.py")
    made = Service(home)
    with made.client:
        yield made
