// Starts the hook in a Python, with no variable and no entry in sys.path, and so under -E and -I too.
//
// Python's site module imports sitecustomize, and looks among the built-in modules first. So one of that name is
// added, which runs the hook, takes another name, and imports the job's own sitecustomize if there is one.
#include "python.h"

static char module_name[] = "sitecustomize";
static const char *library_path;

// The library's file ends with the hook's sources and the code that starts them, each after a zero byte.
static const char run_hook[] =
	"import sys\n"
	"sys.builtin_module_names = tuple(name for name in sys.builtin_module_names if name != 'sitecustomize')\n"
	"try:\n"
	"    with open(library, 'rb', 0) as file:\n"
	"        sources, boot = file.read().rsplit(b'\\0', 2)[1:]\n"
	"    if '_gpuprof' not in sys.modules:\n"
	"        exec(boot, {'library': library, 'sources': sources, 'native': native})\n"
	"except Exception:\n"
	"    pass\n";

// site takes this error to mean that there is no such module, and leaves sys.modules as the import has made it.
static const char run_jobs_own[] = "import sitecustomize\n"
				   "raise ImportError(name='sitecustomize')\n";

static PyObject *function(PyMethodDef *method) { return PyCMethod_New(method, NULL, NULL, NULL); }

static bool run(const char *code)
{
	PyObject *globals = Py_BuildValue("{sy s(NNNN)}", "library", library_path, "native", function(&watch_method),
					  function(&share_ring_method), function(&next_sequence_method),
					  function(&time_cuda_calls_method));
	PyObject *result = globals ? PyRun_StringFlags(code, Py_file_input, globals, globals, NULL) : NULL;
	Py_DecRef(result);
	Py_DecRef(globals);
	return result;
}

// start_hook fails only with an exception that is the job's, such as KeyboardInterrupt.
static bool start_hook(void)
{
	if (module_name[0] == '-')
		return true;
	module_name[0] = '-'; // Python keeps only the pointer.
	return run(run_hook);
}

static PyObject *import_sitecustomize(void)
{
	if (start_hook())
		run(run_jobs_own);
	return NULL;
}

static int before_main_code(const char *event, PyObject *arguments, void *data)
{
	return starts_with(event, "cpython.run_") && !start_hook() ? -1 : 0;
}

// has_option looks among Python's own options for a letter, with a value that starts so.
static bool has_option(char *const *argv, char letter, const char *value)
{
	for (char *const *word = argv + 1; *word && **word == '-'; word++) {
		// The rest of a word is the value of any of these, or else the next word is.
		const char *last = *word + 1 + strcspn(*word + 1, "WXcm");
		const char *given = *last && !last[1] && word[1] ? word[1] : last + (*last != 0);
		if (*last == letter ? starts_with(given, value) : memchr(*word, letter, last - *word) != NULL)
			return true;
		if (*last == 'c' || *last == 'm')
			return false;
		word += *last && !last[1] && word[1];
	}
	return false;
}

// Python aborts at exit if it frees an audit hook with another allocator than the one that it started with.
static bool changes_allocator(char *const *argv)
{
	return has_option(argv, 'X', "dev") || find_variable(environ, "PYTHONDEVMODE=") ||
	       find_variable(environ, "PYTHONMALLOC=");
}

void start_with_python(char *const *argv, const char *library)
{
	// PyCMethod_New came with 3.9, the oldest that the hook runs on.
	if (!PyCMethod_New || !PyImport_AppendInittab || Py_IsInitialized())
		return;
	library_path = library;
	PyImport_AppendInittab(module_name, import_sitecustomize);
	// An audit hook can never be removed and slows every audited call, so it is only for python -S.
	if (has_option(argv, 'S', "") && !changes_allocator(argv))
		PySys_AddAuditHook(before_main_code, NULL);
}
