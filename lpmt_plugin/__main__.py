"""``python -m lpmt_plugin`` is the ``lpmt`` command."""

from lpmt_plugin.cli import main

main()
