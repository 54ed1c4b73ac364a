"""The derivatives of our operations, written with our operations.

A `d` before a name is a tangent, and a `g` the gradient of a real loss, which torch defines so
that the loss changes by Re sum(conj(gx) dx).

Batched gradients (`is_grads_batched`) pass through torch's older vmap, which knows `cat`, `expand`
and `narrow`, but not `concat`, `broadcast_to` or a slice that takes everything.
"""
