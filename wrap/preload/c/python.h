// The little of CPython's API that is used. It is the same in every release from 3.9, so no header of theirs is needed.
// Each function is NULL in a program that is no Python.
#pragma once
#include "preload.h"

typedef struct PyObject PyObject;
typedef struct {
	const char *name;
	PyObject *(*function)(PyObject *self, PyObject *arguments);
	int flags;
	const char *doc;
} PyMethodDef;

enum { METH_VARARGS = 1, METH_O = 8, Py_file_input = 257 };

WEAK int Py_IsInitialized(void);
WEAK int PyImport_AppendInittab(const char *name, PyObject *(*initialize)(void));
WEAK int PySys_AddAuditHook(int (*hook)(const char *event, PyObject *arguments, void *data), void *data);
WEAK PyObject *PyRun_StringFlags(const char *code, int start, PyObject *globals, PyObject *locals, void *flags);
WEAK PyObject *PyCMethod_New(PyMethodDef *method, PyObject *self, PyObject *module, PyObject *class);
WEAK PyObject *Py_BuildValue(const char *format, ...);
WEAK long PyLong_AsLong(PyObject *number);
WEAK PyObject *PyLong_FromLong(long number);
WEAK int PyArg_ParseTuple(PyObject *arguments, const char *format, ...);
WEAK PyObject *PyObject_CallFunctionObjArgs(PyObject *function, ...);
WEAK PyObject *PyObject_CallFunction(PyObject *function, const char *format, ...);
WEAK int Py_AddPendingCall(int (*call)(void *), void *argument);
WEAK PyObject *PyObject_Type(PyObject *object);
WEAK void PyErr_Fetch(PyObject **type, PyObject **value, PyObject **traceback);
WEAK void PyErr_Restore(PyObject *type, PyObject *value, PyObject *traceback);
// These two take NULL.
WEAK void Py_IncRef(PyObject *object);
WEAK void Py_DecRef(PyObject *object);

// The hook's package gets these, from watch.c, ring.c and cuda.c.
extern PyMethodDef watch_method, share_ring_method, next_sequence_method, time_cuda_calls_method;
