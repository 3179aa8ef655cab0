"""Health checks in Lua. Owns lupa. LuaJIT is the one runtime with both `goto` and Lua 5.1's library."""

from typing import Any

from lupa import luajit21

from tiphys.model.objects import Json

# Gives a function that runs a script with only these globals: no files, no processes, no Python, no FFI.
_SANDBOX = b"""
jit.off()
local libraries = {string = string, table = table, math = math,
                   os = {time = os.time, date = os.date, difftime = os.difftime, clock = os.clock}}
local globals = {print = function() end}
for name in ("assert error getmetatable ipairs next pairs pcall rawequal rawget rawset select setmetatable "
    .. "tonumber tostring type unpack xpcall"):gmatch("%S+") do globals[name] = _G[name] end
for name, library in pairs(libraries) do globals[name] = library end
globals._G = globals
globals.require = function(name) return libraries[name] or error("there is no module " .. tostring(name), 2) end
return function(script, obj)
  globals.obj = obj
  local chunk, problem = load(script, "=health.lua", "t", globals)
  if not chunk then return false, problem end
  local succeeded, result = pcall(chunk)
  return succeeded, result
end
"""


def run(script: str, body: Json) -> list[str] | None:
    """The status and message that the script gives, or None if it gives neither."""
    runtime = luajit21.LuaRuntime(encoding=None, register_eval=False, register_builtins=False)
    succeeded, result = runtime.execute(_SANDBOX)(script.encode(), _to_lua(runtime, body))
    if not succeeded:
        if result == b"not enough memory":
            raise MemoryError
        raise ValueError(_text(result) or "the script raised an error")
    if result is None:
        return None
    if luajit21.lua_type(result) != "table":
        raise ValueError("the script must return a table with a status")
    fields = dict(result.items())
    return [_text(fields.get(b"status")), _text(fields.get(b"message"))] if fields else None


def _to_lua(runtime: Any, value: Any) -> Any:
    if isinstance(value, dict):
        return runtime.table_from({key.encode(): _to_lua(runtime, item) for key, item in value.items()})
    if isinstance(value, list):
        return runtime.table_from([_to_lua(runtime, item) for item in value if item is not None])
    return value.encode() if isinstance(value, str) else value


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value[:4000].decode(errors="replace")
    return str(value) if isinstance(value, int | float) else ""
