import json
import sys

import pytest

from lpmt_plugin.cli import main


@pytest.fixture
def lpmt(capsys, monkeypatch):
    """Runs the command in this process. Returns what it printed, parsed if that is JSON."""

    def call(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["lpmt", *map(str, arguments)])
        with pytest.raises(SystemExit) as caught:
            main()
        out, error = capsys.readouterr()
        assert caught.value.code == status, error
        return error if status else json.loads(out) if "--json" in arguments else out

    return call
