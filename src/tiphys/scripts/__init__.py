"""Users' Lua, jq and Jsonnet, run in a worker process that can be killed."""
