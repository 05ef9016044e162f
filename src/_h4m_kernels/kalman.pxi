# The Kalman steps of one AR(p) source, and their reverses. A block is the mean of its last p
# values, newest first, and then their covariance matrix. A `bar` is the derivative of the
# log-likelihood in what it is named after; that of a covariance is kept symmetric.

cdef enum:
    UNROLLED = 4  # up to this order, the callers pass it as a constant and the loops are unrolled


cdef inline void predict(const double* coefs, double noise, Py_ssize_t p, const vec* block,
                         vec* out) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef const vec* covariance = block + p
    cdef vec mean = splat(0), variance = splat(noise), cross
    for i in range(p):
        cross = splat(0)
        for j in range(p):
            cross = cross + covariance[i * p + j] * coefs[j]
        mean = mean + block[i] * coefs[i]
        variance = variance + cross * coefs[i]
        if i + 1 < p:
            out[i + 1] = block[i]
            out[p + i + 1] = out[p + (i + 1) * p] = cross
            copy(covariance + i * p, p - 1, out + p + (i + 1) * p + 1)
    out[0], out[p] = mean, vmax(variance, splat(noise))


cdef inline void unpredict(const double* coefs, Py_ssize_t p, const vec* block, const vec* bar,
                           vec* cross_bar, vec* out, vec* coef_bars) noexcept nogil:
    """Write the bar of `block`, and add to those of the coefs and, after them, of the noise."""
    cdef Py_ssize_t i, j
    cdef vec total
    for i in range(p):
        cross_bar[i], out[i] = bar[p] * coefs[i], bar[0] * coefs[i]
        if i + 1 < p:
            cross_bar[i] += 2.0 * bar[p + i + 1]
            out[i] += bar[i + 1]
    for i in range(p):
        total = bar[0] * block[i]
        for j in range(p):
            total = total + block[p + i * p + j] * (cross_bar[j] + bar[p] * coefs[j])
            out[p + i * p + j] = 0.5 * (cross_bar[i] * coefs[j] + cross_bar[j] * coefs[i])
            if i + 1 < p and j + 1 < p:
                out[p + i * p + j] += bar[p + (i + 1) * p + j + 1]
        coef_bars[i] += total
    coef_bars[p] += bar[p]


cdef inline vec observe(Py_ssize_t p, const vec* block, vec x, vec seen, vec* out,
                        vec* height) noexcept nogil:
    """Condition on the newest value being x where `seen` is 1.

    Its density is `height` times the exponential of the result.
    """
    cdef Py_ssize_t i, j
    cdef const vec* cross = block + p
    cdef vec gain = seen / cross[0], error = x - block[0], weight
    for i in range(p):
        weight = gain * cross[i]
        out[i] = block[i] + weight * error
        for j in range(i, p):
            out[p + i * p + j] = out[p + j * p + i] = block[p + i * p + j] - weight * cross[j]
    height[0] = vsqrt(gain + (1.0 - seen))
    return -0.5 * gain * error * error


cdef inline vec unobserve(Py_ssize_t p, const vec* block, vec x, vec seen, const vec* bar,
                          vec exponent_bar, vec* out) noexcept nogil:
    """Add to the bar of `block`, and return that of x."""
    cdef Py_ssize_t i
    cdef const vec* cross = block + p
    cdef vec gain = seen / cross[0], error = x - block[0], pushed, half
    cdef vec along = dot(bar, cross, p), quadratic = splat(0), error_bar, gain_bar
    for i in range(p + p * p):
        out[i] += bar[i]
    for i in range(p):
        pushed = dot(bar + p + i * p, cross, p)
        quadratic = quadratic + pushed * cross[i]
        half = gain * (0.5 * error * bar[i] - pushed)
        out[p + i] += half
        out[p + i * p] += half
    error_bar = gain * (along - exponent_bar * error)
    gain_bar = error * (along - 0.5 * exponent_bar * error) - quadratic
    out[p] -= gain * (gain * gain_bar + 0.5 * exponent_bar)
    out[0] -= error_bar
    return error_bar


cdef inline void merge_blocks(Py_ssize_t p, vec** blocks, const vec* shares, Py_ssize_t count,
                              vec* spare, vec* out) noexcept nogil:
    """Match the moments of several blocks. `spare` has room for one, and p more."""
    cdef Py_ssize_t part, i, j
    cdef vec[UNROLLED * (UNROLLED + 2)] held
    cdef vec* merged = &held[0] if p <= UNROLLED else spare
    cdef vec* apart = merged + p + p * p
    for i in range(p):
        merged[i] = splat(0)
        for j in range(i, p):
            merged[p + i * p + j] = splat(0)
    for part in range(count):
        for i in range(p):
            merged[i] += shares[part] * blocks[part][i]
    for part in range(count):
        for i in range(p):
            apart[i] = blocks[part][i] - merged[i]
        for i in range(p):
            for j in range(i, p):
                merged[p + i * p + j] += shares[part] * (
                    blocks[part][p + i * p + j] + apart[i] * apart[j])
    for i in range(p):
        out[i] = merged[i]
        for j in range(i, p):
            out[p + i * p + j] = out[p + j * p + i] = merged[p + i * p + j]


cdef inline vec unmerge(Py_ssize_t p, vec share, const vec* block, const vec* merged,
                        const vec* bar, vec* apart, vec* out) noexcept nogil:
    """Add to one part's bar, and return that of its share, up to a term common to all parts."""
    cdef Py_ssize_t i
    cdef vec pushed, share_bar = dot(bar + p, block + p, p * p)
    for i in range(p):
        apart[i] = block[i] - merged[i]
    add_scaled(share, bar, p + p * p, False, out)
    for i in range(p):
        pushed = dot(bar + p + i * p, apart, p)
        share_bar = share_bar + apart[i] * (bar[i] + pushed)
        out[i] += 2.0 * share * pushed
    return share_bar


cdef inline vec tilted_mean(Py_ssize_t p, const vec* block, vec weight_bar,
                            const vec* bar) noexcept nogil:
    """A hypothesis's part in the smoothed mean of the newest value.

    Any smoothed moment E f is the derivative of the log-likelihood when exp(e f) tilts the state.
    """
    return weight_bar * block[0] + dot(bar, block + p, p)


cdef inline vec tilted_square(Py_ssize_t p, const vec* block, vec weight_bar, const vec* bar,
                              vec centre) noexcept nogil:
    """Likewise for its squared distance from `centre`."""
    cdef Py_ssize_t i
    cdef vec apart = block[0] - centre
    cdef vec total = weight_bar * (apart * apart + block[p]) + 2.0 * apart * dot(bar, block + p, p)
    for i in range(p):
        total = total + 2.0 * block[p + i] * dot(bar + p + i * p, block + p, p)
    return total
