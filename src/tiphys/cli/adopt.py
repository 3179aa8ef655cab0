"""tiphys app adopt"""

from tiphys.cli.command import command
from tiphys.cli.connection import Connection, app_argument, connection_options
from tiphys.model.errors import TiphysError


@command()
@app_argument
@connection_options
def adopt(connection: Connection, name: str) -> None:
    """Turn an edit in the cluster into a commit on a new branch."""
    raise TiphysError("adopt is not supported by Tiphys yet")
