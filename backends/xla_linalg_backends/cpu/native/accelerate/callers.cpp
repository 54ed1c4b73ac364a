// `first_answer` of xla_linalg/_accelerate/_signs.py, which in Python would take a quarter as long
// as a small decomposition does.

#include "python.hpp"

namespace {

// `self` takes the name of a caller's module, and returns a bool, or None to pass the question on.
PyObject* call(PyObject* self, PyObject* const*, Index, PyObject*) {
  static PyObject* const key = PyUnicode_InternFromString("__name__");
  Owned frame(PyThreadState_GetFrame(PyThreadState_Get()));
  for (; frame; frame.reset(PyFrame_GetBack(frame.get()))) {
    PyObject* name = PyDict_GetItem(Owned(PyFrame_GetGlobals(frame.get())).get(), key);
    Owned answer = called(self, name ? name : &_Py_NoneStruct);
    if (answer.get() != &_Py_NoneStruct) return answer.release();
  }
  return PyBool_FromLong(false);
}

}  // namespace

EXPORT_BUILTIN(first_answer, call)
