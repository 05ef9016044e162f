# The careful recursion: one stretch, in logarithms, with every link explicit. It redoes the
# stretches that the scaled kernels cannot vouch for and, with maxima for sums, finds best paths.
#
# Nothing is carried from step to step but a few numbers for each regime. To leave a side, `scan`
# looks back over the times at which it may have been entered, and stops as soon as everything
# older is too light to matter. Row 0 of each table is a virtual step before the window.

cdef double NEGLIGIBLE = 40  # nats below the largest term
cdef double NEGLIGIBLE_MASS = 1e-20


cdef struct Age:  # a link of one age, ready for scalar use
    double rho, half_precision, log_height, slope


cdef struct Hidden:
    Py_ssize_t source  # -1 for a side of i.i.d. sources
    Py_ssize_t window  # of the scaled kernel, whose division of scores at a seam is followed here
    Py_ssize_t reach  # the oldest link that differs from the stationary density
    Age* ages  # (reach + 2): the last is the stationary density
    double* x
    Py_ssize_t count  # of the side's regimes
    Py_ssize_t* members


cdef inline double log_link(const Age* age, double x, double z) noexcept nogil:
    cdef double error = z - age.rho * x
    return age.log_height - age.half_precision * error * error


@cython.final
cdef class Careful(Workspace):
    cdef:
        const double[:, :, ::1] log_moves
        const double[:, ::1] own  # (step, regime): the log-density of an i.i.d. source, else 0
        const int64_t[::1] side
        double[:, :, ::1] break_pairs
        double[::1] totals
        double[:, :, ::1] seams
        double[:, ::1] rows
        Hidden sides[2]
        Py_ssize_t n_regimes, steps, lo, hi
        bint hard
        int64_t* clock
        Py_ssize_t* kind
        Py_ssize_t* mark

        # (step, regime), as logarithms, normalised at each step
        double* weight
        double* entered  # the part of `weight` that has just come from the other side
        double* staying  # the density of staying on the side
        double* returned  # the last step's weight times the density of the other side

        # Posterior masses in the backward pass
        double* weight_mass
        double* entered_mass
        double* posterior

        double* terms  # of a scan: (depth, member)
        double* tails  # (depth, member): from there to the regime being left
        double* few
        double* flow
        bint exhausted  # whether the last scan ended with all older times taken together

    def __init__(self, const double[:, :, ::1] log_moves, const int64_t[::1] side,
                 const double[:, ::1] own, bint hard):
        cdef Py_ssize_t size = (own.shape[0] + 1) * own.shape[1]
        self.log_moves, self.side, self.own, self.hard = log_moves, side, own, hard
        self.steps, self.n_regimes = own.shape[0], own.shape[1]
        self.weight = self.doubles(size)
        self.entered = self.doubles(size)
        self.staying = self.doubles(size)
        self.returned = self.doubles(size)
        self.few = self.doubles(2 * self.n_regimes + 2)
        self.flow = self.doubles(4 * self.n_regimes)

    def set_side(self, Py_ssize_t index, Py_ssize_t source, Py_ssize_t window, double height,
                 const double[:, ::1] links, const double[::1] x):
        """Describe a side; `links` has a row for each age up to its reach, then the stationary."""
        cdef Hidden* side = &self.sides[index]
        cdef Py_ssize_t i
        side.source, side.window, side.reach, side.count = source, window, links.shape[0] - 2, 0
        side.members = self.indices(self.n_regimes)
        for i in range(self.n_regimes):
            if self.side[i] == index:
                side.members[side.count] = i
                side.count += 1
        side.x = self.zeros(self.steps + 2) + 1
        memcpy(side.x + 1, &x[0], x.shape[0] * sizeof(double))
        side.ages = <Age*> self.allocate(links.shape[0] * sizeof(Age))
        for i in range(1, links.shape[0]):
            side.ages[i] = Age(links[i, RHO], 0.5 / links[i, VARIANCE],
                               log(height) - 0.5 * log(links[i, VARIANCE]), links[i, SLOPE])

    def run(self, steps, const int64_t[::1] stretch, Mode mode, double accuracy,
            double[::1] totals, double[:, :, ::1] seams, double[:, ::1] rows,
            double[:, :, ::1] break_pairs):
        """Fill `rows` for the scored part. Return the first impossible sample, or -1."""
        cdef Py_ssize_t impossible, size = (self.steps + 1) * self.n_regimes
        cdef Py_ssize_t depth = min(self.steps, max(self.sides[0].reach, self.sides[1].reach)) + 2
        cdef bint goes_back = mode != LOGLIK and mode != FILTER
        self.totals, self.seams, self.rows, self.break_pairs = totals, seams, rows, break_pairs
        self.lo, self.hi = stretch[LO] - stretch[BEGIN] + 1, stretch[HI] - stretch[BEGIN] + 1
        self.read_steps(stretch[BEGIN], steps[0], steps[1], steps[2])
        self.terms = self.doubles(depth * self.n_regimes)
        self.tails = self.doubles(depth * self.n_regimes)
        if goes_back:
            self.weight_mass = self.zeros(size)
            self.entered_mass = self.zeros(size)
            self.posterior = self.zeros(size)
        with nogil:
            impossible = self.forward()
            if impossible < 0:
                self.report_forward(1e4 * accuracy)
                if goes_back:
                    self.backward(mode == SCORE)
                self.write_rows(mode)
        return impossible + stretch[BEGIN] if impossible >= 0 else -1

    cdef void read_steps(self, Py_ssize_t begin, const int64_t[::1] breaks,
                         const int64_t[::1] kinds, const int64_t[::1] gaps) except *:
        """Set the clock. Where nothing is remembered (a gap of 0) it jumps out of reach."""
        cdef Py_ssize_t t, i = count_below(breaks, begin)
        cdef int64_t gap, far = max(self.sides[0].reach, self.sides[1].reach) + 1
        self.clock = <int64_t*> self.allocate((self.steps + 2) * sizeof(int64_t)) + 1
        self.kind = self.indices(self.steps + 1)
        self.mark = self.indices(self.steps + 1)
        memset(self.clock - 1, 0, 2 * sizeof(int64_t))
        for t in range(1, self.steps + 1):
            self.kind[t], self.mark[t] = (WARM_UP if t == 1 else PLAIN), -1
            if i < breaks.shape[0] and breaks[i] == begin + t - 1:
                if t > 1 or begin == 0:
                    self.kind[t], self.mark[t] = kinds[i], i
                i += 1
            gap = gaps[self.kind[t]]
            self.clock[t] = self.clock[t - 1] + (gap if gap else far)

    cdef inline const double* move_at(self, Py_ssize_t t) noexcept nogil:
        return &self.log_moves[self.kind[t], 0, 0]

    cdef inline const Age* age_of(self, Hidden* side, Py_ssize_t r, Py_ssize_t t) noexcept nogil:
        return side.ages + min(self.clock[t] - self.clock[r], side.reach + 1)

    # Forward

    cdef Py_ssize_t forward(self) noexcept nogil:
        cdef Py_ssize_t t, k, regimes = self.n_regimes
        cdef double total, lost = 0, loglik = 0, updated
        for k in range(regimes):
            self.weight[k] = -INFINITY if k else 0
        for t in range(1, self.steps + 1):
            total = self.step(t)
            if not total > -INFINITY:
                return t - 1
            for k in range(t * regimes, (t + 1) * regimes):
                self.weight[k] -= total
                self.entered[k] -= total
                self.staying[k] -= total
                self.returned[k] -= total
            if self.lo <= t < self.hi:  # compensated: one wild sample must not swamp the rest
                updated = loglik + (total - lost)
                lost = (updated - loglik) - (total - lost)
                loglik = updated
        self.totals[TOTAL_LOGLIK], self.totals[TRUSTED] = loglik, True
        return -1

    cdef inline double step(self, Py_ssize_t t) noexcept nogil:
        cdef Py_ssize_t k, regimes = self.n_regimes, at = t * self.n_regimes
        cdef Hidden* side
        for k in range(regimes):
            self.returned[at + k] = self.returning(t, k)
        for k in range(regimes):
            side = &self.sides[self.side[k]]
            self.staying[at + k] = self.own[t - 1, k]
            if side.source >= 0:
                self.staying[at + k] += log_link(self.age_of(side, t - 1, t), side.x[t - 1],
                                                 side.x[t])
            self.entered[at + k] = self.own[t - 1, k] + self.arriving(
                t, k, 1 - self.side[k], self.returned + at)
            self.weight[at + k] = self.stay_or_enter(t, k, self.weight + at - regimes,
                                                     self.entered[at + k])
        memcpy(self.few, self.weight + at, regimes * sizeof(double))
        return combine(self.few, regimes, self.hard)

    cdef inline Py_ssize_t list_arrivals(self, Py_ssize_t t, Py_ssize_t k, Py_ssize_t side,
                                         const double* before, double density) noexcept nogil:
        """Put in `few` the ways into regime k from each regime of `side`."""
        cdef Py_ssize_t m, i
        cdef const double* move = self.move_at(t)
        for m in range(self.sides[side].count):
            i = self.sides[side].members[m]
            self.few[m] = before[i] + move[i * self.n_regimes + k] + density
        return self.sides[side].count

    cdef inline double arriving(self, Py_ssize_t t, Py_ssize_t k, Py_ssize_t side,
                                const double* before) noexcept nogil:
        cdef Py_ssize_t count = self.list_arrivals(t, k, side, before, 0)
        return combine(self.few, count, self.hard) if count else -INFINITY

    cdef inline double stay_or_enter(self, Py_ssize_t t, Py_ssize_t k, const double* before,
                                     double entered) noexcept nogil:
        cdef Py_ssize_t count = self.list_arrivals(
            t, k, self.side[k], before, self.staying[t * self.n_regimes + k])
        self.few[count] = entered
        return combine(self.few, count + 1, self.hard)

    cdef inline double returning(self, Py_ssize_t t, Py_ssize_t k) noexcept nogil:
        if self.sides[1 - self.side[k]].source < 0:
            return self.weight[(t - 1) * self.n_regimes + k]
        return combine(self.terms, self.scan(t, k), self.hard)

    cdef Py_ssize_t scan(self, Py_ssize_t t, Py_ssize_t k) noexcept nogil:
        """List the terms of leaving regime k at step t, and return their number."""
        if self.sides[self.side[k]].count == 1:  # the constant lets the compiler drop the loops
            return self.scan_members(t, k, 1)
        return self.scan_members(t, k, self.sides[self.side[k]].count)

    cdef inline Py_ssize_t scan_members(self, Py_ssize_t t, Py_ssize_t k,
                                        Py_ssize_t count) noexcept nogil:
        cdef Hidden* hidden = &self.sides[1 - self.side[k]]
        cdef const Py_ssize_t* members = self.sides[self.side[k]].members
        cdef Py_ssize_t m, at, s = t - 1
        cdef double* terms = self.terms
        cdef double* tails = self.tails
        cdef double link, rest, best = -INFINITY, slack = 0 if self.hard else NEGLIGIBLE
        cdef const Age* age
        cdef const double* start
        for m in range(count):
            tails[m] = 0 if members[m] == k else -INFINITY
        while True:  # the side was entered at step s
            at = s * self.n_regimes
            age = self.age_of(hidden, s - 1, t)
            self.exhausted = age == hidden.ages + hidden.reach + 1
            start = self.weight if self.exhausted else self.entered
            link = log_link(age, hidden.x[s - 1], hidden.x[t])
            rest = -INFINITY
            for m in range(count):
                terms[m] = start[at + members[m]] + tails[m] + link
                best = max(best, terms[m])
                rest = max(rest, self.weight[at + members[m]] + tails[m])
            terms += count
            if self.exhausted or rest + age.log_height + slack <= best:
                return terms - self.terms
            for m in range(count):
                self.list_departures(s, members, count, m, tails)
                tails[count + m] = combine(self.few, count, self.hard)
            tails += count
            s -= 1

    cdef inline void list_departures(self, Py_ssize_t s, const Py_ssize_t* members,
                                     Py_ssize_t count, Py_ssize_t m,
                                     const double* tails) noexcept nogil:
        """Put in `few` the ways on from member m through step s, staying on the side."""
        cdef Py_ssize_t j
        cdef const double* move = self.move_at(s) + members[m] * self.n_regimes
        for j in range(count):
            self.few[j] = tails[j] + (
                move[members[j]] + self.staying[s * self.n_regimes + members[j]])

    cdef void report_forward(self, double budget) noexcept nogil:
        """Report both seams. The doubt at the first is the most that this stretch can absorb."""
        cdef Py_ssize_t k, regimes = self.n_regimes
        cdef double* doubt = self.flow
        cdef double allowance = -INFINITY
        cdef bint absorbs = self.lo > 1 and not self.hard
        if absorbs:
            allowance = log(budget) - self.grow_doubt(doubt)
        for k in range(regimes):
            self.seams[0, LOG_PROBABILITY, k] = self.weight[(self.lo - 1) * regimes + k]
            self.seams[1, LOG_PROBABILITY, k] = self.weight[(self.hi - 1) * regimes + k]
            self.seams[0, LOG_DOUBT, k] = allowance
            self.seams[1, LOG_DOUBT, k] = allowance + doubt[k] if absorbs else -INFINITY

    cdef double grow_doubt(self, double* doubt) noexcept nogil:
        """Carry a doubt of 1 in every regime across the scored part; return its largest value."""
        cdef Py_ssize_t t, k, regimes = self.n_regimes
        cdef double* leaving = doubt + regimes
        cdef double* updated = doubt + 2 * regimes
        cdef double before, growth = 0
        for k in range(regimes):
            doubt[k] = 0
        for t in range(self.lo, self.hi):
            for k in range(regimes):
                before = self.weight[(t - 1) * regimes + k]
                leaving[k] = -INFINITY
                if before > -INFINITY:
                    leaving[k] = doubt[k] + (self.returned[t * regimes + k] - before)
            for k in range(regimes):
                updated[k] = self.stay_or_enter(
                    t, k, doubt, self.own[t - 1, k] + self.arriving(t, k, 1 - self.side[k], leaving))
            memcpy(doubt, updated, regimes * sizeof(double))
            growth = max(growth, maximum(doubt, regimes))
        return growth

    # Backward: posterior mass flows from each sum to its terms

    cdef void backward(self, bint scores) noexcept nogil:
        cdef Py_ssize_t t, k, regimes = self.n_regimes, last = self.steps * self.n_regimes
        cdef double* returned_mass = self.flow + 2 * regimes
        memcpy(self.weight_mass + last, self.weight + last, regimes * sizeof(double))
        share(self.weight_mass + last, regimes, 1, self.hard)
        for t in range(self.steps, 0, -1):
            for k in range(regimes):
                returned_mass[k] = 0
            for k in range(regimes):
                self.unstep(t, k, returned_mass, scores)
            for k in range(regimes):
                if self.sides[1 - self.side[k]].source < 0:
                    self.weight_mass[(t - 1) * regimes + k] += returned_mass[k]
                elif returned_mass[k] > NEGLIGIBLE_MASS:
                    self.unscan(t, k, returned_mass[k], scores)
        for k in range(regimes):
            self.seams[0, POSTERIOR, k] = self.posterior[(self.lo - 1) * regimes + k]
            self.seams[1, POSTERIOR, k] = self.posterior[(self.hi - 1) * regimes + k]

    cdef inline void unstep(self, Py_ssize_t t, Py_ssize_t k, double* returned_mass,
                            bint scores) noexcept nogil:
        cdef Py_ssize_t m, i, count, regimes = self.n_regimes, at = t * self.n_regimes + k
        cdef Py_ssize_t side = self.side[k]
        if self.weight_mass[at] > NEGLIGIBLE_MASS:
            count = self.list_arrivals(t, k, side, self.weight + (t - 1) * regimes,
                                       self.staying[at])
            self.few[count] = self.entered[at]
            share(self.few, count + 1, self.weight_mass[at], self.hard)
            self.entered_mass[at] += self.few[count]
            for m in range(count):
                i = self.sides[side].members[m]
                self.weight_mass[(t - 1) * regimes + i] += self.few[m]
                self.count_pair(t, i, k, self.few[m], scores)
        if self.entered_mass[at] > NEGLIGIBLE_MASS:
            count = self.list_arrivals(t, k, 1 - side, self.returned + t * regimes, 0)
            share(self.few, count, self.entered_mass[at], self.hard)
            for m in range(count):
                i = self.sides[1 - side].members[m]
                returned_mass[i] += self.few[m]
                self.count_pair(t, i, k, self.few[m], scores)

    cdef void unscan(self, Py_ssize_t t, Py_ssize_t k, double mass, bint scores) noexcept nogil:
        """Share a return among the times of entry, and carry each share forward to step t."""
        cdef Hidden* side = &self.sides[self.side[k]]
        cdef Py_ssize_t m, s, count = side.count, depths = self.scan(t, k) // count, depth
        cdef double* carried = self.flow
        cdef double* start
        cdef double part
        share(self.terms, depths * count, mass, self.hard)
        for m in range(count):
            carried[m] = 0
        for depth in range(depths - 1, -1, -1):
            s = t - 1 - depth
            self.carry(s, side, self.tails + depth * count, carried, scores)
            start = self.weight_mass if self.exhausted and depth == depths - 1 else self.entered_mass
            for m in range(count):
                part = self.terms[depth * count + m]
                if part > NEGLIGIBLE_MASS:
                    start[s * self.n_regimes + side.members[m]] += part
                    carried[m] += part
                    if scores:
                        self.score_link(&self.sides[1 - self.side[k]], s - 1, t, part)

    cdef inline void carry(self, Py_ssize_t s, Hidden* side, const double* tails, double* carried,
                           bint scores) noexcept nogil:
        cdef Py_ssize_t m, j, count = side.count
        cdef double* moved = carried + self.n_regimes
        for m in range(count):
            moved[m] = 0
        for m in range(count):
            if carried[m] > NEGLIGIBLE_MASS:
                self.list_departures(s, side.members, count, m, tails)
                share(self.few, count, carried[m], self.hard)
                for j in range(count):
                    moved[j] += self.few[j]
                    self.count_pair(s, side.members[m], side.members[j], self.few[j], scores)
        for m in range(count):
            carried[m] = moved[m]

    cdef inline void count_pair(self, Py_ssize_t t, Py_ssize_t i, Py_ssize_t k, double mass,
                                bint scores) noexcept nogil:
        self.posterior[t * self.n_regimes + k] += mass
        if self.hard or not self.lo <= t < self.hi:
            return
        if self.mark[t] >= 0:
            self.break_pairs[self.mark[t], i, k] += mass
        else:
            self.totals[FIRST_SUM + i * self.n_regimes + k] += mass
        if scores and self.side[i] == self.side[k] and self.sides[self.side[k]].source >= 0:
            self.score_link(&self.sides[self.side[k]], t - 1, t, mass)

    cdef void score_link(self, Hidden* side, Py_ssize_t r, Py_ssize_t t, double mass) noexcept nogil:
        """Add the scored part of a link's derivatives.

        A link across a seam is divided between the two stretches as `add_moment_scores` does.
        """
        cdef const Age* age = self.age_of(side, r, t)
        cdef Py_ssize_t folded = min(t, r + side.window + 1)
        cdef double* scores = &self.totals[
            FIRST_SUM + self.n_regimes * self.n_regimes + SOURCE_SCORES * side.source]
        cdef double x = side.x[r], z = side.x[t], error = z - age.rho * x
        cdef double precision = 2 * age.half_precision, pull = mass * error * precision
        cdef bint with_x = self.lo <= folded < self.hi, with_z = self.lo <= t < self.hi
        cdef double aged = (with_x * (self.clock[folded] - self.clock[r])
                            + self.scored_clock(t) - self.scored_clock(folded))
        scores[<int> BY_MEAN] += pull * (with_z - with_x * age.rho)
        scores[<int> BY_LOG_SD] += pull * (with_z * z - with_x * age.rho * x) - with_z * mass
        scores[<int> BY_COEF] += aged / (self.clock[t] - self.clock[r]) * age.slope * (
            pull * x - age.rho * precision * (pull * error - mass))

    cdef inline int64_t scored_clock(self, Py_ssize_t t) noexcept nogil:
        return self.clock[min(max(t, self.lo - 1), self.hi - 1)]

    cdef void write_rows(self, Mode mode) noexcept nogil:
        cdef Py_ssize_t i, first = self.lo * self.n_regimes
        cdef double* rows = &self.rows[0, 0]
        for i in range(0 if mode == LOGLIK else (self.hi - self.lo) * self.n_regimes):
            rows[i] = exp(self.weight[first + i]) if mode == FILTER else self.posterior[first + i]
