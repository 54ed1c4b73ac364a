// The first look at a call of a replaced function, which is all that a small call pays for.
// xla_linalg/_accelerate/_gate.py has the same structures, and says what their fields mean.

#include "python.hpp"
#include "signs.hpp"

namespace {

enum Reason { lone, small, large, none };

constexpr Index longest_list = 32;

struct Bounds {
  Index least_lone, least_batched, per_matrix, longest;
};

struct Signs {
  Index are_wanted, most_entries, is_svd, returns_v;
  PyObject *tests, *to_dlpack, *in_python;
};

struct Gate {
  PyObject *declined, *closer_look, *shortcuts, *switches, *variables, *has_modes;
  PyObject *classes, *values, *sequences;
  Bounds usual, on_gpu;
  Index* counts[none];
  PyObject *describe, *mode, *refusals;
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
bool is_true(PyObject* test) {
  const Owned answer = called(test);
  return !answer || PyObject_IsTrue(answer.get());
}

bool any_is_true(PyObject* tests) {
  for (Index i = 0, count = PyTuple_Size(tests); i < count; ++i) {
    if (is_true(PyTuple_GetItem(tests, i))) return true;
  }
  return false;
}

// Whether the state of the program leaves a call to its shapes.
bool is_ordinary(const Gate& gate) {
  for (Index i = 0, count = PyTuple_Size(gate.variables); i < count; ++i) {
    PyObject* value = nullptr;
    PyContextVar_Get(PyTuple_GetItem(gate.variables, i), nullptr, &value);
    if (Owned(value).get() != &_Py_NoneStruct) return false;
  }
  if (PyObject_IsTrue(gate.switches)) return false;
  return gate.has_modes == &_Py_NoneStruct || !is_true(gate.has_modes);
}

bool is_instance(PyObject* object, PyObject* classes) {
  return PySet_Contains(classes, Owned(PyObject_Type(object)).get()) > 0;
}

Reason why_not(const Gate& gate, PyObject* const* args, Index count, Arrays& arrays) {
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

Owned described_sequence(const Gate& gate, PyObject* items, int depth);

// `Function._described`, for items of the usual types. Returns null for any other.
template <class Item>
Owned described(const Gate& gate, Index count, Item item, int depth) {
  Owned parts(PyTuple_New(count));
  for (Index i = 0; parts && i < count; ++i) {
    Owned part = item(i);
    if (part && is_instance(part.get(), gate.classes)) {
      part = called(gate.describe, part.get());
    } else if (part && !is_instance(part.get(), gate.values)) {
      part = depth < 2 ? described_sequence(gate, part.get(), depth + 1) : nullptr;
    }
    if (!part) return nullptr;
    PyTuple_SetItem(parts.get(), i, part.release());
  }
  return parts;
}

Owned described_sequence(const Gate& gate, PyObject* items, int depth) {
  if (!is_instance(items, gate.sequences) || PySequence_Size(items) > longest_list) return nullptr;
  const auto item = [&](Index i) { return Owned(PySequence_GetItem(items, i)); };
  return described(gate, PySequence_Size(items), item, depth);
}

// Returns the counter of the reason for which the closer look has declined such a call, or null.
Index* remembered(const Gate& gate, PyObject* const* args, Index count, PyObject* names) {
  const Owned arguments = described(gate, count, [&](Index i) { return shared(args[i]); }, 0);
  const Owned mode = arguments ? called(gate.mode) : nullptr;
  if (!mode) return nullptr;
  const Owned key(PyTuple_Pack(3, mode.get(), names ? names : &_Py_NoneStruct, arguments.get()));
  PyObject* address = key ? PyDict_GetItem(gate.refusals, key.get()) : nullptr;
  return address ? static_cast<Index*>(PyLong_AsVoidPtr(address)) : nullptr;
}

// Returns false if the vectors need more than their capsules can do.
bool give_signs(const Signs& signs, PyObject* result) {
  if (any_is_true(signs.tests)) return false;
  const auto capsule = [&](Index place) {
    const Owned array(PySequence_GetItem(result, place));
    return array ? called(signs.to_dlpack, array.get()) : nullptr;
  };
  const Owned last = capsule(-1), first = last && signs.is_svd ? capsule(0) : nullptr;
  if (!signs.is_svd) return last && turn_vectors(last.get(), nullptr, signs.most_entries);
  return first && turn_vectors(first.get(), last.get(), signs.most_entries, signs.returns_v);
}

// `self` is the gate's address. The values of keywords follow the positional arguments.
PyObject* call(PyObject* self, PyObject* const* args, Index positional, PyObject* names) {
  const Gate& gate = *static_cast<Gate*>(PyLong_AsVoidPtr(self));
  const Index count = positional + (names ? PyTuple_Size(names) : 0);
  Arrays arrays;
  Reason reason = none;
  Index* counter = nullptr;
  if (is_ordinary(gate)) {
    reason = why_not(gate, args, count, arrays);
    if (reason == none) PyErr_Clear();
    counter = reason == none ? remembered(gate, args, count, names) : gate.counts[reason];
  }
  if (!counter) {
    PyErr_Clear();  // The library raises its own.
    return PyObject_Vectorcall(gate.closer_look, args, positional, names);
  }
  ++*counter;
  const Index place = arrays.first.rank - 2;
  const bool has_shortcut = reason != none && arrays.are_alike && positional == 2 && !names &&
                            0 <= place && place < PyTuple_Size(gate.shortcuts);
  PyObject* function = has_shortcut ? PyTuple_GetItem(gate.shortcuts, place) : gate.declined;
  Owned result(PyObject_Vectorcall(function, args, positional, names));
  // A result that is one array has only values.
  if (!gate.signs.are_wanted || !result || is_instance(result.get(), gate.classes) ||
      give_signs(gate.signs, result.get())) {
    return result.release();
  }
  PyErr_Clear();  // A tensor without memory has no capsule.
  return called(gate.signs.in_python, result.get()).release();
}

}  // namespace

EXPORT_BUILTIN(gate, call)
