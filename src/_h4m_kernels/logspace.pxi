# Sums of numbers held as logarithms. With `hard`, a maximum takes the place of each sum, which
# turns a likelihood into a best path.


cdef inline Py_ssize_t largest(const double* terms, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, best = 0
    cdef double top = terms[0]
    for i in range(1, count):
        if terms[i] > top:
            best = i
            top = terms[i]
    return best


cdef inline double maximum(const double* terms, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef double top = terms[0]
    for i in range(1, count):
        top = terms[i] if terms[i] > top else top
    return top


cdef double exponentiate(double* terms, Py_ssize_t count, double top) noexcept nogil:
    """Replace each term by exp(term - top) and return their sum."""
    cdef Py_ssize_t i, whole = count // LANES
    cdef vec* vectors = <vec*> terms
    cdef double total = 0
    if whole:
        for i in range(whole):
            vectors[i] -= top
        exp_all(vectors, whole)
        total = sum_lanes(sum_of(vectors, whole))
    for i in range(whole * LANES, count):
        terms[i] = 1 if terms[i] == top else exp(terms[i] - top)
        total += terms[i]
    return total


cdef inline double combine(double* terms, Py_ssize_t count, bint hard) noexcept nogil:
    """The logarithm of the sum of the terms, which are overwritten."""
    cdef double top = maximum(terms, count)
    if hard or count == 1 or top == -INFINITY:
        return top
    return top + log(exponentiate(terms, count, top))


cdef inline void share(double* terms, Py_ssize_t count, double mass, bint hard) noexcept nogil:
    """Replace each term by its share of `mass`: the reverse of `combine`."""
    cdef Py_ssize_t i, best = largest(terms, count)
    if hard or count == 1:
        for i in range(count):
            terms[i] = mass if i == best else 0
        return
    mass /= exponentiate(terms, count, terms[best])
    for i in range(count):
        terms[i] *= mass
