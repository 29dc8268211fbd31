"""The Python examples of the README and the manual run, in order, and print what their comments say."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("pages", [["README.md"], ["README.md", "docs/python.md"]], ids=" and ".join)
def test_the_examples_run(python, pages):
    script = "\n".join(example for page in pages for example in examples(page))
    promised = re.findall(r"^print\(.*\)  # (.*)$", script, re.MULTILINE)
    output, errors = python(script=script).communicate()
    assert [line for line in errors.splitlines() if "made the folder" not in line] == []
    assert output.splitlines() == promised != []
