// Lets the hook see the calls of a native callable, such as jax.jit makes, while the job keeps that very object.
//
// By the vectorcall protocol (PEP 590), each such object holds a pointer to the function that calls it, at an offset
// that its type gives. That pointer is replaced.
#include "python.h"

typedef PyObject *(*vectorcall)(PyObject *self, PyObject *const *arguments, size_t count, PyObject *names);

// What follows the header of a type object.
struct type_fields {
	ssize_t ob_size;
	const char *tp_name;
	ssize_t tp_basicsize, tp_itemsize;
	void *tp_dealloc;
	ssize_t tp_vectorcall_offset;
};

// All the watched objects of a type had the same function. The types are never freed.
static struct kind {
	PyObject *type;
	vectorcall real;
} kinds[8];

static PyObject *before, *after;

// kind_of gives the object's, or else a free one or NULL.
static struct kind *kind_of(PyObject *object)
{
	PyObject *type = PyObject_Type(object);
	Py_DecRef(type);
	for (size_t i = 0; i < COUNT(kinds); i++)
		if (kinds[i].type == type || !kinds[i].type)
			return &kinds[i];
	return NULL;
}

// Only the job's own exceptions, as from its signal handlers, come out of before and after.
static PyObject *call_watched(PyObject *self, PyObject *const *arguments, size_t count, PyObject *names)
{
	PyObject *token = PyObject_CallFunctionObjArgs(before, self, NULL);
	if (!token)
		return NULL;
	PyObject *result = kind_of(self)->real(self, arguments, count, names);

	PyObject *type, *error, *traceback;
	PyErr_Fetch(&type, &error, &traceback);
	PyObject *done = PyObject_CallFunctionObjArgs(after, token, result, NULL);
	Py_DecRef(token);
	if (done) {
		Py_DecRef(done);
		PyErr_Restore(type, error, traceback);
		return result;
	}
	PyObject *dropped[] = {result, type, error, traceback};
	for (size_t i = 0; i < COUNT(dropped); i++)
		Py_DecRef(dropped[i]);
	return NULL;
}

// watch(callable, object.__basicsize__, before, after) says whether it could. The type must have the flag for
// vectorcall. Each call is then between token = before(callable) and after(token, result), or after(token) if it
// raises. Those two are the same for every callable.
static PyObject *watch(PyObject *self, PyObject *arguments)
{
	PyObject *callable, *new_before, *new_after;
	ssize_t header_bytes;
	if (!PyArg_ParseTuple(arguments, "OnOO", &callable, &header_bytes, &new_before, &new_after))
		return NULL;
	if (!before) {
		Py_IncRef(before = new_before);
		Py_IncRef(after = new_after);
	}
	PyObject *type = PyObject_Type(callable);
	const struct type_fields *fields = (void *)((char *)type + header_bytes);
	ssize_t offset = fields->tp_vectorcall_offset;
	bool has_slot = offset >= header_bytes && offset + (ssize_t)sizeof(vectorcall) <= fields->tp_basicsize;
	vectorcall *slot = (void *)((char *)callable + offset);
	struct kind *kind = has_slot && *slot ? kind_of(callable) : NULL;
	if (kind && !kind->type) {
		Py_IncRef(type);
		*kind = (struct kind){type, *slot};
	}
	Py_DecRef(type);
	if (kind && *slot == kind->real)
		*slot = call_watched;
	return Py_BuildValue("i", kind && *slot == call_watched);
}

PyMethodDef watch_method = {"watch", watch, METH_VARARGS, NULL};
