"""Makes the hook's package from memory. pyhook.go puts SOURCES before this, and the preloaded library runs both."""

import sys

_sources = globals()["SOURCES"]
_package = type(sys)("_gpuprof")
_code = compile(_sources["_gpuprof"], "/gpuprof-hook/_gpuprof/__init__.py", "exec")
vars(_package).update(__path__=[], __package__="_gpuprof", watch=globals()["watch"])
sys.modules["_gpuprof"] = _package
exec(_code, vars(_package))  # noqa: S102
_package.start(_sources, _code)
