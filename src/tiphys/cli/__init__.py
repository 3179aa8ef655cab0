"""The `tiphys` command. Modules import the layers below inside functions, so that `--help` starts quickly."""
