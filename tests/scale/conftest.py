from tests.workflow.conftest import cli, shop  # noqa: F401
