"""Makes the hook's package from memory. The preloaded library runs this in every Python."""

import marshal
import sys

# These come from python.c. Each of the sources is a module's name, a new line and its text.
_library, _bundle, _native = globals()["library"], globals()["sources"], globals()["native"]
_sources = dict(part.split("\n", 1) for part in _bundle.decode().split("\f"))

# Compiling would add a third to Python's start, so the first Python of each kind saves the result beside the library.
_cache = _library + f".{sys.hexversion}{sys.abiflags}".encode()
try:
    with open(_cache, "rb", 0) as _file:
        _package_code, _settings_code = marshal.loads(_file.read())
except (OSError, EOFError, ValueError):
    _package_code = compile(_sources["_gpuprof"], "/gpuprof-hook/_gpuprof/__init__.py", "exec")
    _settings_code = compile(_sources["_gpuprof.settings"], "/gpuprof-hook/_gpuprof/settings.py", "exec")
    try:
        with open(_cache, "xb", 0) as _file:
            _file.write(marshal.dumps((_package_code, _settings_code)))
    except OSError:
        pass

_package = sys.modules["_gpuprof"] = type(sys)("_gpuprof")
_settings = sys.modules["_gpuprof.settings"] = type(sys)("_gpuprof.settings")
vars(_package).update(__path__=[], __package__="_gpuprof", settings=_settings)
vars(_package).update((_function.__name__, _function) for _function in _native)
exec(_settings_code, vars(_settings))  # noqa: S102
exec(_package_code, vars(_package))  # noqa: S102
_package.start(_sources, _package_code)
