// The few functions of CPython that `accelerate` needs. The interpreter that loads us has them.
//
// Python.h would tie the build to one version, since its macros read the fields of objects. Here
// objects stay opaque, so one build serves every version.
#pragma once

#include <cstddef>
#include <memory>

using Index = std::ptrdiff_t;

extern "C" {
struct PyObject;
using FastCall = PyObject*(PyObject* self, PyObject* const* args, Index positional,
                           PyObject* names);
struct PyMethodDef {
  const char* name;
  FastCall* function;
  int flags = 0x80 | 0x2;  // METH_FASTCALL | METH_KEYWORDS
  const char* doc = nullptr;
};

extern PyObject _Py_NoneStruct;

void Py_DecRef(PyObject*);
void Py_IncRef(PyObject*);
PyObject* PyBool_FromLong(long);
void* PyCapsule_GetPointer(PyObject*, const char* name);
PyObject* PyCFunction_NewEx(PyMethodDef*, PyObject* self, PyObject* module);
int PyContextVar_Get(PyObject*, PyObject* otherwise, PyObject** value);
PyObject* PyDict_GetItem(PyObject*, PyObject* key);
void PyErr_Clear();
PyObject* PyFrame_GetBack(PyObject*);
PyObject* PyFrame_GetGlobals(PyObject*);
Index PyLong_AsSsize_t(PyObject*);
void* PyLong_AsVoidPtr(PyObject*);
PyObject* PyObject_GetAttr(PyObject*, PyObject* name);
int PyObject_IsTrue(PyObject*);
PyObject* PyObject_Type(PyObject*);
PyObject* PyObject_Vectorcall(PyObject*, PyObject* const* args, std::size_t, PyObject* names);
PyObject* PySequence_GetItem(PyObject*, Index);
Index PySequence_Size(PyObject*);
int PySet_Contains(PyObject*, PyObject* key);
void* PyThreadState_Get();
PyObject* PyThreadState_GetFrame(void* thread);
PyObject* PyTuple_GetItem(PyObject*, Index);
PyObject* PyTuple_New(Index);
int PyTuple_SetItem(PyObject*, Index, PyObject* item);
PyObject* PyTuple_Pack(Index count, ...);
Index PyTuple_Size(PyObject*);
PyObject* PyUnicode_InternFromString(const char*);
}

struct Release {
  void operator()(PyObject* object) const { Py_DecRef(object); }
};
using Owned = std::unique_ptr<PyObject, Release>;

inline Owned shared(PyObject* object) {
  Py_IncRef(object);
  return Owned(object);
}

inline Owned called(PyObject* function, PyObject* argument = nullptr) {
  return Owned(PyObject_Vectorcall(function, &argument, argument ? 1 : 0, nullptr));
}

// Exports a function that gives `function` as a builtin, which is quicker to call than ctypes.
#define EXPORT_BUILTIN(name, function)                    \
  EXPORTED PyObject* name(PyObject* self) {               \
    static PyMethodDef definition{#name, function};       \
    return PyCFunction_NewEx(&definition, self, nullptr); \
  }
