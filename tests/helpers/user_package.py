"""A user's own package, outside the checkout."""

import re
import textwrap

from tests.helpers.programs import ROOT

MANUAL = (ROOT / "docs/extending.md").read_text()


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def write_example(folder):
    """The package that the manual shows."""
    return write_files(folder, dict(re.findall(r"```python\n# (mylab/\S+)\n(.*?)```", MANUAL, flags=re.DOTALL)))
