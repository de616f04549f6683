"""`headrace extras`, against metadata of the test's own and with no package index."""

import os

METADATA = """Metadata-Version: 2.4
Name: headrace
Version: 0.1.0
Requires-Dist: msgspec>=0.19
Requires-Dist: jinja2[i18n]>=3
Requires-Dist: psutil>=6; extra == 'here'
Requires-Dist: msgspec<0.19; extra == 'clash'
Requires-Dist: pytest; extra == 'dev'
"""


def test_an_extra_is_installed_from_headraces_own_metadata_and_pushes_no_requirement_aside(home):
    folder = home.scratch / "headrace-0.1.0.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(METADATA)
    path = os.pathsep.join(filter(None, [str(home.scratch), os.environ.get("PYTHONPATH")]))

    def add(name):
        return home.command("extras", "add", name, "--dry-run", PYTHONPATH=path, UV_OFFLINE="1")

    assert add("here").returncode == 0
    clash = add("clash")
    assert clash.returncode == 2 and "msgspec>=0.19" in clash.stderr and "clash could not be installed" in clash.stderr
    assert add("dev").stderr == 'error: there is no extra "dev"; choose among: here, clash\n'
