# The i.i.d. families, as functions of x = (z - MEAN) * INVERSE_SD and of one SHAPE. A source's
# density is its HEIGHT times the exponential of `family_exponent`.

cdef enum:  # as in families.py
    GAUSSIAN
    STUDENT_T
    LOG_NORMAL
    GAMMA

cdef double NEVER = -1e300  # the logarithm of zero, where arithmetic must stay finite


cdef inline vec positive_log(vec x) noexcept nogil:
    return vlog(vmax(x, splat(1e-300)))


cdef inline vec family_exponent(const double* source, vec x) noexcept nogil:
    cdef double shape = source[<int> SHAPE]
    cdef vec u
    if source[<int> FAMILY] == GAUSSIAN:
        return -0.5 * x * x
    if source[<int> FAMILY] == STUDENT_T:
        return source[<int> LOG_NORM] - 0.5 * (shape + 1) * vlog(1.0 + x * x * (1 / shape))
    u = positive_log(x)
    if source[<int> FAMILY] == LOG_NORMAL:
        u = -u - u * u * (0.5 / (shape * shape))
    else:
        u = (shape - 1) * u - x
    return where_above(x, splat(0), source[<int> LOG_NORM] + u, splat(-INFINITY))


cdef inline void add_family_scores(const double* source, vec x, vec mass,
                                   vec* scores) noexcept nogil:
    """Add `mass` times the derivatives in the location, the log of the scale, and the shape."""
    cdef double shape = source[<int> SHAPE]
    cdef vec u, pull = mass * x
    if source[<int> FAMILY] == STUDENT_T:
        pull = pull * (splat(shape + 1) / (shape + x * x))
        scores[<int> BY_COEF] += (0.5 / shape) * pull * x - 0.5 * mass * vlog(
            1.0 + x * x * (1 / shape))
    if source[<int> FAMILY] <= STUDENT_T:
        scores[<int> BY_MEAN] += pull
        scores[<int> BY_LOG_SD] += pull * x - mass
    elif source[<int> FAMILY] == LOG_NORMAL:
        u = positive_log(x) * (1 / shape)
        scores[<int> BY_LOG_SD] += mass * u * (1 / shape)
        scores[<int> BY_COEF] += mass * u * u * (1 / shape)
    else:
        scores[<int> BY_LOG_SD] += pull - mass * shape
        scores[<int> BY_COEF] += mass * positive_log(x)
    scores[<int> BY_COEF] += mass * source[<int> NORM_SLOPE]


cdef inline vec padded_at(const double[::1] values, Py_ssize_t first) noexcept nogil:
    cdef vec x = splat(0)
    if first + LANES <= values.shape[0]:
        return vec_at(&values[first])
    memcpy(&x, &values[first], (values.shape[0] - first) * sizeof(double))
    return x


def family_exponents(const double[::1] source, double[::1] x):
    """Replace standardised samples by their exponents."""
    cdef Py_ssize_t i
    cdef vec result
    with nogil:
        for i in range((x.shape[0] + LANES - 1) // LANES):
            result = family_exponent(&source[0], padded_at(x, i * LANES))
            memcpy(&x[i * LANES], &result,
                   min(<Py_ssize_t> LANES, x.shape[0] - i * LANES) * sizeof(double))


def family_scores(const double[::1] source, const double[::1] x, const double[::1] masses):
    """Return a source's three derivatives, summed over standardised samples."""
    cdef Py_ssize_t i
    cdef vec[SOURCE_SCORES] sums
    clear(sums, SOURCE_SCORES)
    for i in range((x.shape[0] + LANES - 1) // LANES):
        add_family_scores(&source[0], padded_at(x, i * LANES), padded_at(masses, i * LANES), sums)
    return sum_lanes(sums[0]), sum_lanes(sums[1]), sum_lanes(sums[2])
