# Limited-memory BFGS on top of EM, for several starts. These are a few short loops, but in NumPy
# their overhead would outweigh a whole pass over a short series.
#
# A start's `steps` are its point, its gradient and EM's move from it. Its secants are recent
# changes in those three, oldest first; an unused one is all zeros.

cdef enum:
    POINT
    GRADIENT
    EM_MOVE

cdef enum:  # the columns of a start's `pace`
    REACH  # the multiple of the next step to try
    SLOWNESS  # the largest ratio yet seen of a Newton step to EM's; 0 if none

cdef enum:
    MOST_SECANTS = 32


cdef inline double inner(const double[::1] left, const double[::1] right) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(left.shape[0]):
        total += left[i] * right[i]
    return total


cdef inline void add_multiple(double factor, const double[::1] values,
                              double[::1] out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(values.shape[0]):
        out[i] += factor * values[i]


cdef void bend(const double[:, :, ::1] secants, double[::1] gradient,
               double[::1] direction) noexcept nogil:
    """The two loops of L-BFGS, in which EM's move stands for the first guess at a Newton step."""
    cdef double[MOST_SECANTS] weights, curvatures
    cdef Py_ssize_t i
    for i in range(secants.shape[0] - 1, -1, -1):
        curvatures[i] = inner(secants[i, POINT], secants[i, GRADIENT])
        if curvatures[i] > 0:
            weights[i] = inner(secants[i, POINT], gradient) / curvatures[i]
            add_multiple(-weights[i], secants[i, GRADIENT], gradient)
            add_multiple(-weights[i], secants[i, EM_MOVE], direction)
    for i in range(secants.shape[0]):
        if curvatures[i] > 0:
            add_multiple(weights[i] - inner(secants[i, GRADIENT], direction) / curvatures[i],
                         secants[i, POINT], direction)


def propose_steps(const double[:, :, ::1] steps, const double[:, :, :, ::1] secants,
                  const double[:, ::1] pace, double[:, ::1] trials, double[:, ::1] gains):
    """Write each start's next trial point, and the gains that it and EM's own move promise."""
    cdef Py_ssize_t start, i
    cdef double[::1] gradient = steps[0, GRADIENT].copy()
    for start in range(steps.shape[0]):
        gradient[:] = steps[start, GRADIENT]
        trials[start, :] = steps[start, EM_MOVE]
        bend(secants[start], gradient, trials[start])
        gains[start, 0] = inner(trials[start], steps[start, GRADIENT]) / 2
        gains[start, 1] = inner(steps[start, EM_MOVE], steps[start, GRADIENT]) / 2
        if not 0 < gains[start, 0] < INFINITY:
            trials[start, :] = steps[start, EM_MOVE]
            gains[start, 0] = gains[start, 1]
        for i in range(trials.shape[1]):
            trials[start, i] = steps[start, POINT, i] + pace[start, REACH] * trials[start, i]


def learn_steps(const double[:, :, ::1] here, const double[:, :, ::1] there,
                const uint8_t[::1] better, double[:, :, :, ::1] secants, double[:, ::1] pace):
    """Remember what each start's trial showed, and set how far its next one reaches."""
    cdef Py_ssize_t start
    for start in range(here.shape[0]):
        if not better[start]:
            pace[start, REACH] /= 4
            if pace[start, REACH] < 0.1 and inner(secants[start, secants.shape[1] - 1, POINT],
                                                  secants[start, secants.shape[1] - 1, GRADIENT]):
                secants[start, :, :, :] = 0  # EM's own move gets another chance
                pace[start, REACH] = 1
        elif add_secant(here[start], there[start], secants[start], &pace[start, SLOWNESS]):
            pace[start, REACH] = 1
        else:  # no curvature yet: longer steps cross the plateau
            pace[start, REACH] = min(3 * pace[start, REACH], 1e3)


cdef bint add_secant(const double[:, ::1] here, const double[:, ::1] there,
                     double[:, :, ::1] secants, double* slowness) noexcept nogil:
    cdef Py_ssize_t i, size = here.shape[1], last = secants.shape[0] - 1
    cdef double fall, curvature = 0, em_curvature = 0
    for i in range(size):
        fall = here[GRADIENT, i] - there[GRADIENT, i]
        curvature += fall * (there[POINT, i] - here[POINT, i])
        em_curvature += fall * (here[EM_MOVE, i] - there[EM_MOVE, i])
    if not (curvature > 1e-100 and em_curvature > 1e-100):
        return False
    memmove(&secants[0, 0, 0], &secants[1, 0, 0], last * 3 * size * sizeof(double))
    for i in range(size):
        secants[last, POINT, i] = there[POINT, i] - here[POINT, i]
        secants[last, GRADIENT, i] = here[GRADIENT, i] - there[GRADIENT, i]
        secants[last, EM_MOVE, i] = here[EM_MOVE, i] - there[EM_MOVE, i]
    slowness[0] = max(slowness[0], curvature / em_curvature, 1)
    return True
