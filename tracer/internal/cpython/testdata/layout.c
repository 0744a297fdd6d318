// Prints one release's entry of layouts.json, from its own headers.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define FIELD(name, value) printf("\"%s\": %zu,\n", name, (size_t)(value))
#define AT(name, type, member) FIELD(name, offsetof(type, member))
#define LISTED(name, member) AT(name, _Py_DebugOffsets, member)

int main(void)
{
	puts("{");
#if PY_MINOR_VERSION >= 13
	LISTED("Interpreters", runtime_state.interpreters_head);
	LISTED("NextInterpreter", interpreter_state.next);
	LISTED("Threads", interpreter_state.threads_head);
	LISTED("GC", interpreter_state.gc);
	LISTED("Collecting", gc.collecting);
	LISTED("NextThread", thread_state.next);
	LISTED("Frame", thread_state.current_frame);
	LISTED("Pthread", thread_state.thread_id);
	LISTED("NativeID", thread_state.native_thread_id);
	LISTED("Status", thread_state.status);
	LISTED("Caller", interpreter_frame.previous);
	LISTED("Code", interpreter_frame.executable);
	LISTED("Instruction", interpreter_frame.instr_ptr);
	LISTED("Owner", interpreter_frame.owner);
	LISTED("Type", pyobject.ob_type);
	LISTED("File", code_object.filename);
	LISTED("Name", code_object.name);
	LISTED("FirstLine", code_object.firstlineno);
	LISTED("LineTable", code_object.linetable);
	LISTED("Bytecode", code_object.co_code_adaptive);
	LISTED("BytesSize", bytes_object.ob_size);
	LISTED("BytesData", bytes_object.ob_sval);
	LISTED("TextLength", unicode_object.length);
	LISTED("TextState", unicode_object.state);
	LISTED("ASCIIData", unicode_object.asciiobject_size);
	LISTED("FreeThreaded", free_threaded);
#if PY_MINOR_VERSION >= 14
	LISTED("CopyIndex", interpreter_frame.tlbc_index);
	LISTED("Copies", code_object.co_tlbc);
#endif
#else
	AT("Interpreters", _PyRuntimeState, interpreters.head);
	AT("NextInterpreter", PyInterpreterState, next);
	AT("GC", PyInterpreterState, gc);
	AT("Collecting", struct _gc_runtime_state, collecting);
	AT("NextThread", PyThreadState, next);
	AT("Pthread", PyThreadState, thread_id);
	AT("Type", PyObject, ob_type);
	AT("File", PyCodeObject, co_filename);
	AT("Name", PyCodeObject, co_name);
	AT("FirstLine", PyCodeObject, co_firstlineno);
	AT("BytesSize", PyVarObject, ob_size);
	AT("BytesData", PyBytesObject, ob_sval);
	AT("TextLength", PyASCIIObject, length);
	AT("TextState", PyASCIIObject, state);
	FIELD("ASCIIData", sizeof(PyASCIIObject));
#if PY_MINOR_VERSION == 9
	AT("LineTable", PyCodeObject, co_lnotab);
#else
	AT("LineTable", PyCodeObject, co_linetable);
#endif
#if PY_MINOR_VERSION == 12
	AT("Status", PyThreadState, _status);
#else
	AT("Flags", PyCodeObject, co_flags);
	AT("GILHolder", _PyRuntimeState, ceval.gil.last_holder);
	AT("GILLocked", _PyRuntimeState, ceval.gil.locked);
#endif
#if PY_MINOR_VERSION >= 11
	AT("Threads", PyInterpreterState, threads.head);
	AT("NativeID", PyThreadState, native_thread_id);
	AT("Frame", PyThreadState, cframe);
	AT("InnerFrame", _PyCFrame, current_frame);
	AT("Caller", _PyInterpreterFrame, previous);
	AT("Code", _PyInterpreterFrame, f_code);
	AT("Instruction", _PyInterpreterFrame, prev_instr);
	AT("Owner", _PyInterpreterFrame, owner);
	AT("Bytecode", PyCodeObject, co_code_adaptive);
#else
	AT("Threads", PyInterpreterState, tstate_head);
	AT("Frame", PyThreadState, frame);
	AT("Caller", PyFrameObject, f_back);
	AT("Code", PyFrameObject, f_code);
	AT("Instruction", PyFrameObject, f_lasti);
#endif
#endif
	printf("\"WideExtra\": %zu\n}\n", sizeof(PyCompactUnicodeObject) - sizeof(PyASCIIObject));
}
