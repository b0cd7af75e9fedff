"""Plane geometry on `Lanes` and `Vec`. The axes are Unity's: x along the pitch, z across it.

Functions that have a numpy equivalent use the numpy name.
"""

from marlkit_kernels.jit import inlined
from marlkit_soccer.lanes import Lanes, Vec, make_vec, rsqrt, where

EPSILON = 1e-12  # keeps quotients and reciprocal roots finite


@inlined
def minimum(a: Lanes, b: Lanes) -> Lanes:
    return where(a < b, a, b)


@inlined
def maximum(a: Lanes, b: Lanes) -> Lanes:
    return where(a > b, a, b)


@inlined
def clip(value: Lanes, limit: Lanes) -> Lanes:
    """Clip `value` to [-limit, limit]."""
    return maximum(minimum(value, limit), -limit)


@inlined
def sqrt(value: Lanes) -> Lanes:
    """Return the square root of max(value, EPSILON)."""
    clamped_value = maximum(value, EPSILON)
    return clamped_value * rsqrt(clamped_value)


@inlined
def dot(a: Vec, b: Vec) -> Lanes:
    return a.x * b.x + a.z * b.z


@inlined
def norm(a: Vec) -> Lanes:
    return sqrt(dot(a, a))


@inlined
def sign(a: Vec) -> Vec:
    """Return each component's sign, with +1 for zero."""
    return make_vec(where(a.x < 0.0, -1.0, 1.0), where(a.z < 0.0, -1.0, 1.0))


@inlined
def normalise_vec(a: Vec) -> Vec:
    """Return the unit vector along `a`, or +x if `a` is zero."""
    squared_norm = dot(a, a)
    unit_vector = a * rsqrt(maximum(squared_norm, EPSILON))
    return where(squared_norm > EPSILON, unit_vector, make_vec(1.0, 0.0))


@inlined
def rotate_right(a: Vec) -> Vec:
    """Rotate `a` clockwise by 90 degrees."""
    return make_vec(a.z, -a.x)


@inlined
def to_local_frame(heading: Vec, a: Vec) -> Vec:
    """Return the (right, forward) components of `a` relative to the unit vector `heading`."""
    return make_vec(dot(a, rotate_right(heading)), dot(a, heading))


@inlined
def to_world_frame(heading: Vec, local_vector: Vec) -> Vec:
    """Invert `to_local_frame`. `local_vector` = (sin a, cos a) rotates `heading` clockwise by a."""
    return rotate_right(heading) * local_vector.x + heading * local_vector.z
