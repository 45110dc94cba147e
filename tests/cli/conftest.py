import json

import pytest
from click.testing import CliRunner

from railhook_streams.cli.main import main


@pytest.fixture
def run(module_stack):
    """Runs the command in this process, so any traceback fails the test. `--json` output comes parsed."""

    def run(*arguments, status=0, input=None, **env):
        arguments = list(map(str, arguments))
        result = CliRunner().invoke(main, arguments, input, module_stack.env | env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        if status:
            return result.stderr
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return run
