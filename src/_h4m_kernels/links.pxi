# A link joins two showings of one source. In standardised units its density is
# Q(x, z) = N(z; rho x, 1 - rho^2), where rho = coef^age. An i.i.d. source has rho = 0.

cdef enum:  # the derivatives kept for each source
    BY_MEAN  # in stationary widths
    BY_LOG_SD  # of the stationary width
    BY_COEF  # or by an i.i.d. family's shape
    SOURCE_SCORES

cdef enum:  # the columns of a table of sources
    MEAN
    INVERSE_SD
    HEIGHT  # the peak of the stationary density, in units that keep every density below 1
    FAMILY  # and the rest are for families.pxi
    SHAPE
    LOG_NORM
    NORM_SLOPE  # of LOG_NORM in SHAPE

cdef enum:  # the columns of a table of links
    RHO
    VARIANCE  # 1 - rho^2
    SLOPE  # d rho / d coef
    AGE


cdef struct Link:
    vec rho
    vec precision
    vec curvature  # -precision / 2
    vec slope
    vec height


cdef inline Link make_link(vec rho, vec variance, vec slope, double height) noexcept nogil:
    cdef Link link
    link.rho = rho
    link.precision = splat(1) / variance
    link.curvature = -0.5 * link.precision
    link.slope = slope
    link.height = height * vsqrt(link.precision)
    return link


cdef inline Link link_from(const double* row, double height) noexcept nogil:
    return make_link(splat(row[RHO]), splat(row[VARIANCE]), splat(row[SLOPE]), height)


cdef inline vec link_exponent(const Link* link, vec x, vec z) noexcept nogil:
    """Q(x, z) is the link's height times the exponential of this."""
    cdef vec error = z - link.rho * x
    return link.curvature * error * error


cdef inline void add_link_scores(
    const Link* link, vec x, vec z, vec mass, vec* scores
) noexcept nogil:
    """Add `mass` times the derivatives of log Q(x, z)."""
    cdef vec error = z - link.rho * x
    cdef vec pull = mass * error * link.precision
    cdef vec excess = pull * error - mass
    scores[<int> BY_MEAN] += pull - link.rho * pull
    scores[<int> BY_LOG_SD] += excess
    scores[<int> BY_COEF] += link.slope * (pull * x - link.rho * link.precision * excess)
