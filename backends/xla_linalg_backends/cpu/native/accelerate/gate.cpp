// The first look at a call of a replaced function, which is all that a small call pays for.
// xla_linalg/_accelerate/_gate.py has the same structures, and says what their fields mean.

#include "python.hpp"
#include "signs.hpp"

namespace {

enum Reason { lone, small, large, none };

struct Bounds {
  Index least_lone, least_batched, per_matrix, longest;
};

struct Signs {
  Index most_entries, is_svd;
  PyObject *tests, *to_dlpack;
};

struct Gate {
  PyObject *declined, *closer_look, *shortcuts, *tests, *classes, *values;
  Bounds usual, on_gpu;
  Index counts[none];
  Signs signs;
};

// These are doubles, which cannot overflow.
struct Shape {
  Index rank = 0;
  double matrices = 1, entries_of_each = 1, last_axis = 0;

  bool read(PyObject* array) {
    static PyObject* const name = PyUnicode_InternFromString("shape");
    const Owned shape(PyObject_GetAttr(array, name));
    if (!shape) return false;  // A nested tensor has none.
    rank = PyTuple_Size(shape.get());
    for (Index axis = 0; axis < rank; ++axis) {
      last_axis = PyLong_AsSsize_t(PyTuple_GetItem(shape.get(), axis));
      if (last_axis < 0) return false;  // A tracer has put a tensor in its place.
      (axis < rank - 2 ? matrices : entries_of_each) *= last_axis;
    }
    return true;
  }
};

// What the arrays of a call add up to.
struct Arrays {
  PyObject* first_array = nullptr;
  Shape first;
  double entries = 0, matrices = 0;
  bool are_lone = true, are_alike = true;

  bool add(PyObject* array) {
    Shape shape;
    if (!shape.read(array)) return false;
    if (!first_array) first_array = array, first = shape;
    entries += shape.matrices * shape.entries_of_each;
    matrices += shape.matrices;
    are_lone &= shape.rank <= 2;
    are_alike &= shape.rank == first.rank && shape.matrices == first.matrices;
    return true;
  }

  Reason against(const Bounds& bounds) const {
    const double size = entries + matrices * bounds.per_matrix;
    if (size < (are_lone ? bounds.least_lone : bounds.least_batched))
      return are_lone ? lone : small;
    return first.last_axis > bounds.longest ? large : none;
  }
};

// An error counts as true.
bool any_is_true(PyObject* tests) {
  for (Index i = 0, count = PyTuple_Size(tests); i < count; ++i) {
    const Owned answer = called(PyTuple_GetItem(tests, i));
    if (!answer || PyObject_IsTrue(answer.get())) return true;
  }
  return false;
}

bool is_instance(PyObject* object, PyObject* classes) {
  return PySet_Contains(classes, Owned(PyObject_Type(object)).get()) > 0;
}

Reason why_not(const Gate& gate, PyObject* const* args, Index count, Arrays& arrays) {
  if (any_is_true(gate.tests)) return none;
  for (Index i = 0; i < count; ++i) {
    if (is_instance(args[i], gate.classes)) {
      if (!arrays.add(args[i])) return none;
    } else if (is_instance(args[i], gate.values)) {
      arrays.are_alike = false;
    } else {
      return none;
    }
  }
  if (!arrays.first_array) return none;
  static PyObject* const is_cuda = PyUnicode_InternFromString("is_cuda");
  const Reason usual = arrays.against(gate.usual), on_gpu = arrays.against(gate.on_gpu);
  if (usual == on_gpu) return usual;
  const Owned answer(PyObject_GetAttr(arrays.first_array, is_cuda));
  return !answer ? none : PyObject_IsTrue(answer.get()) ? on_gpu : usual;
}

void give_signs(const Signs& signs, PyObject* result) {
  const auto capsule = [&](Index place) {
    const Owned array(PySequence_GetItem(result, place));
    return array ? called(signs.to_dlpack, array.get()) : nullptr;
  };
  if (const Owned last = capsule(-1); last && !signs.is_svd) {
    turn_vectors(last.get(), nullptr);
  } else if (const Owned first = last ? capsule(0) : nullptr) {
    turn_vectors(first.get(), last.get());
  }
  PyErr_Clear();  // A tensor without memory has no capsule.
}

// `self` is the gate's address. The values of keywords follow the positional arguments.
PyObject* call(PyObject* self, PyObject* const* args, Index positional, PyObject* names) {
  Gate& gate = *static_cast<Gate*>(PyLong_AsVoidPtr(self));
  Arrays arrays;
  const Reason reason = why_not(gate, args, positional + (names ? PyTuple_Size(names) : 0), arrays);
  const double entries = arrays.first.entries_of_each;
  const bool needs_signs = 0 < entries && entries <= gate.signs.most_entries;
  if (reason == none || (needs_signs && any_is_true(gate.signs.tests))) {
    PyErr_Clear();  // The library raises its own.
    return PyObject_Vectorcall(gate.closer_look, args, positional, names);
  }
  ++gate.counts[reason];
  const Index place = arrays.first.rank - 2;
  const bool has_shortcut = arrays.are_alike && positional == 2 && !names && 0 <= place &&
                            place < PyTuple_Size(gate.shortcuts);
  PyObject* function = has_shortcut ? PyTuple_GetItem(gate.shortcuts, place) : gate.declined;
  PyObject* result = PyObject_Vectorcall(function, args, positional, names);
  // A result that is one array has only values.
  if (needs_signs && result && !is_instance(result, gate.classes)) give_signs(gate.signs, result);
  return result;
}

}  // namespace

EXPORT_BUILTIN(gate, call)
