"""A re-entrancy guard round our calls to a library, so that `accelerate` does not serve them."""

from functools import partial

from .thread_variable import ThreadVariable

_entered = ThreadVariable("xla_linalg_reentrancy_guard", False)
is_guarded, guard = _entered.get, partial(_entered.set_to, True)
