import re
from pathlib import Path


def test_the_examples_of_the_conversion_page_run():
    page = (Path(__file__).parents[2] / "docs" / "conversion.md").read_text("utf-8")
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
