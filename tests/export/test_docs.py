import re
import shlex

import pytest

from tests.conftest import ROOT
from tests.test_docs import code_of


@pytest.mark.onnx
def test_the_page_on_export_can_be_followed(command, tmp_path):
    (block,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)
    for line in block.splitlines():
        command("-m", *shlex.split(line), cwd=tmp_path).finish()
    output = command("-c", code_of("docs/export.md"), cwd=tmp_path).finish()
    assert float(output) >= 8  # No episode of CartPole is shorter.
