# The long loops of Monte Carlo densities: over draws, over points, and over both.

cdef enum:
    POWERS = 12  # the moments kept of the draws in each panel
    DRAWS_AT_ONCE = 512  # within the first-level cache
    POINTS_AT_ONCE = 8

n_powers = POWERS


def exponentiate_in_place(double[::1] values):
    """NumPy's own is several times slower. Values must be below 709."""
    with nogil:
        exponentiate(&values[0], values.shape[0], 0)


def sum_gaussians(const double[::1] means, const double[::1] precisions,
                  const double[::1] log_heights, const double[::1] points, double[::1] out):
    """Add, at each point z, the sum of exp(log_height - precision (z - mean)^2) over the draws."""
    cdef Py_ssize_t group, first, count, i, at
    cdef double[DRAWS_AT_ONCE] terms
    with nogil:
        for group in range((means.shape[0] + DRAWS_AT_ONCE - 1) // DRAWS_AT_ONCE):
            first = group * DRAWS_AT_ONCE
            count = min(<Py_ssize_t> DRAWS_AT_ONCE, means.shape[0] - first)
            for at in range(points.shape[0]):
                for i in range(count):
                    terms[i] = log_heights[first + i] - precisions[first + i] * (
                        (points[at] - means[first + i]) * (points[at] - means[first + i]))
                out[at] += exponentiate(terms, count, 0)


cdef inline Py_ssize_t panel_of(const double* edges, Py_ssize_t panels, double x) noexcept nogil:
    """A binary search without branches; the end panels take what is outside."""
    cdef Py_ssize_t half, low = 0
    while panels > 1:
        half = panels // 2
        low += half * (x >= edges[low + half])
        panels -= half
    return low


def spread_draws(const double[::1] draws, const double[::1] edges, const double[::1] densities,
                 Py_ssize_t parts, double[:, ::1] moments, int32_t[::1] panels):
    """Add each draw's powers, in its panel's own coordinate from -1 to 1, to `moments`.

    Each interval of `edges` has `parts` panels, `densities` of them to the unit. The draws'
    panels are written to `panels`, unless that is empty.
    """
    cdef Py_ssize_t group, first, count, i
    cdef int32_t[DRAWS_AT_ONCE] places
    cdef double[DRAWS_AT_ONCE] offsets
    with nogil:
        for group in range((draws.shape[0] + DRAWS_AT_ONCE - 1) // DRAWS_AT_ONCE):
            first = group * DRAWS_AT_ONCE
            count = min(<Py_ssize_t> DRAWS_AT_ONCE, draws.shape[0] - first)
            locate(&draws[first], count, edges, &densities[0], parts, places, offsets)
            for i in range(count):
                add_powers(offsets[i], &moments[places[i], 0])
            if panels.shape[0]:
                memcpy(&panels[first], places, count * sizeof(int32_t))


cdef inline void locate(const double* draws, Py_ssize_t count, const double[::1] edges,
                        const double* densities, int32_t parts, int32_t* places,
                        double* offsets) noexcept nogil:
    """In separate short loops, since one long chain for each draw would run one at a time."""
    cdef Py_ssize_t i
    cdef int32_t part
    cdef double u
    for i in range(count):
        places[i] = panel_of(&edges[0], edges.shape[0] - 1, draws[i])
        offsets[i] = (draws[i] - edges[places[i]]) * densities[places[i]]
    for i in range(count):
        u = offsets[i] if offsets[i] > 0 else 0
        u = u if u < parts else parts
        part = min(<int32_t> u, parts - 1)
        places[i], offsets[i] = places[i] * parts + part, 2 * (u - part) - 1


cdef inline void add_powers(double u, double* row) noexcept nogil:
    cdef Py_ssize_t j
    cdef double square = u * u, fourth = square * square
    cdef double[4] low
    low[0], low[1], low[2], low[3] = 1, u, square, square * u
    for j in range(4):
        row[j] += low[j]
        row[4 + j] += fourth * low[j]
        row[8 + j] += fourth * fourth * low[j]


def evaluate_pieces(const double[::1] edges, const double[:, ::1] coefficients,
                    const double[::1] points, double[::1] out):
    """Evaluate a piecewise Chebyshev series by Clenshaw's rule, on several points in step."""
    cdef Py_ssize_t group, first, j, m, panel, terms = coefficients.shape[1]
    cdef Py_ssize_t[POINTS_AT_ONCE] at
    cdef double[POINTS_AT_ONCE] u, above, current
    cdef double x
    with nogil:
        for group in range((points.shape[0] + POINTS_AT_ONCE - 1) // POINTS_AT_ONCE):
            first = group * POINTS_AT_ONCE
            for j in range(POINTS_AT_ONCE):
                x = points[min(first + j, points.shape[0] - 1)]
                panel = panel_of(&edges[0], coefficients.shape[0], x)
                at[j], above[j], current[j] = panel * terms, 0, 0
                u[j] = 4 * (x - edges[panel]) / (edges[panel + 1] - edges[panel]) - 2
            for m in range(terms - 1, -1, -1):
                clenshaw_step(&coefficients[0, m], at, u, above, current)
            for j in range(min(<Py_ssize_t> POINTS_AT_ONCE, points.shape[0] - first)):
                out[first + j] = current[j] - 0.5 * u[j] * above[j]


cdef inline void clenshaw_step(const double* coefficients, const Py_ssize_t* at, const double* u,
                               double* above, double* current) noexcept nogil:
    cdef Py_ssize_t j
    cdef vec following
    for j in range(POINTS_AT_ONCE // LANES):
        following = (gather(coefficients, at + j * LANES) - vec_at(above + j * LANES)
                     + vec_at(u + j * LANES) * vec_at(current + j * LANES))
        (<vec*> above)[j] = vec_at(current + j * LANES)
        (<vec*> current)[j] = following
