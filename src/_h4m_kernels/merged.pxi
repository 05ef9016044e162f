# The reverse sweep of the merged filter. It gives the gradient, and as derivatives too the
# smoothed regimes and the smoothed moments of each source. The tape holds the hypotheses before
# each step, which is taken again to be reversed.

cdef enum:
    MERGED_TAPE_BYTES = 300_000


@cython.final
cdef class MergedLanes(MergedForward):
    cdef:
        double[:, :, ::1] moments  # out, unless empty: (2, sample, source), standardised
        vec* after  # the hypotheses after the step being reversed
        vec* bars  # of those
        vec* predicted_bars
        vec* updated_bar
        vec* term_bars  # by edge
        Py_ssize_t current[LANES]  # the hypothesis on the best path

    def run(self, trellis, sources, const int64_t[:, ::1] stretches, double[:, ::1] totals,
            double[:, :, :, ::1] seams, double[:, :, ::1] moments):
        cdef Py_ssize_t s, entries
        self.stretches, self.totals, self.seams, self.moments = stretches, totals, seams, moments
        self.regime_of, self.parents, self.first_edge = trellis
        self.shows, self.layout, self.sources, self.dynamics = sources
        self.count, self.size = self.first_edge.shape[0] - 1, HYPOTHESIS_HEAD
        for s in range(self.layout.shape[0]):
            entries = self.layout[s, ORDER] * (self.layout[s, ORDER] + 1)
            self.size, self.largest_block = self.size + entries, max(self.largest_block, entries)
        self.tape_row = self.count * self.size if self.goes_back() else 1
        self.n_sums = totals.shape[1] - FIRST_SUM
        self.prepare(self.count * self.size, MERGED_TAPE_BYTES)
        self.allocate_forward()
        if self.goes_back():
            self.after, self.bars = self.vectors(self.tape_row), self.vectors(self.tape_row)
            self.predicted_bars = self.vectors(self.tape_row + self.size)
            self.term_bars = self.vectors(self.parents.shape[0])
            self.updated_bar = self.vectors(self.parents.shape[0] * self.largest_block)
        with nogil:
            self.run_all()

    cdef void turn(self) noexcept nogil:
        cdef Py_ssize_t lane
        clear(self.bars, self.tape_row)
        self.share_by_weight(self.hypotheses, splat(1))
        for lane in range(LANES):
            self.current[lane] = self.best_of(self.hypotheses, lane)

    cdef void share_by_weight(self, const vec* hypotheses, vec mass) noexcept nogil:
        cdef Py_ssize_t h
        self.weigh(hypotheses)
        mass = mass / sum_of(self.spare, self.count)
        for h in range(self.count):
            self.bars[h * self.size + <int> LOG_WEIGHT] += mass * self.spare[h]

    cdef Py_ssize_t best_of(self, vec* hypotheses, Py_ssize_t lane) noexcept nogil:
        cdef Py_ssize_t h
        for h in range(self.count):
            if lanes_of(hypotheses + h * self.size + <int> BEST_PATH)[lane] == 0:
                return h
        return 0

    cdef void retreat(self, Py_ssize_t count, vec* tape) noexcept nogil:
        cdef Py_ssize_t t, lane
        for t in range(count - 1, -1, -1):
            self.step(t, tape + t * self.tape_row, self.after)
            if self.mode == DECODE:
                self.follow_path(t, tape + t * self.tape_row)
                continue
            if self.mode == SMOOTH:
                self.add_by_regime(self.bars + <int> LOG_WEIGHT, self.size, self.regimes)
                for lane in range(self.n_regimes):  # merging can leave one just below 0
                    self.regimes[lane] = vmax(self.regimes[lane], splat(0))
                self.write_rows(t, 1, self.regimes)
                self.write_moments(t)
            self.unstep(t, tape + t * self.tape_row)
        self.add_by_regime(self.bars + <int> LOG_WEIGHT, self.size, self.posterior)
        if self.mode == DECODE:
            clear(self.posterior, self.n_regimes)
            for lane in range(LANES):
                lanes_of(self.posterior + self.regime_of[self.current[lane]])[lane] = 1

    cdef void follow_path(self, Py_ssize_t t, vec* before) noexcept nogil:
        cdef Py_ssize_t lane, h
        for lane in range(LANES):
            h = self.current[lane]
            if self.scored[lane]:
                self.path[self.begin[lane] + self.start + t] = self.regime_of[h]
            h = <Py_ssize_t> lanes_of(self.origins + h)[lane]
            self.current[lane] = h if 0 <= h < self.count else self.best_of(before, lane)

    cdef void write_moments(self, Py_ssize_t t) noexcept nogil:
        cdef Py_ssize_t s, h, p, lane, at
        cdef vec mean, square
        for s in range(self.layout.shape[0] if self.moments.shape[1] else 0):
            p, mean, square = self.layout[s, ORDER], splat(0), splat(0)
            for h in range(self.count if p else 0):
                mean = mean + tilted_mean(p, self.block(self.after, h, s), self.bars[h * self.size],
                                          self.block(self.bars, h, s))
            for h in range(self.count if p else 0):
                square = square + tilted_square(
                    p, self.block(self.after, h, s), self.bars[h * self.size],
                    self.block(self.bars, h, s), mean)
            for lane in range(LANES):
                if self.scored[lane]:
                    at = self.begin[lane] + self.start + t
                    self.moments[0, at, s] = lanes_of(&mean)[lane]
                    self.moments[1, at, s] = max(lanes_of(&square)[lane], 0)

    cdef void unstep(self, Py_ssize_t t, vec* before) noexcept nogil:
        cdef Py_ssize_t h, s
        clear(self.predicted_bars, self.tape_row + self.size)
        clear(self.pairs, self.n_regimes * self.n_regimes)
        for h in range(self.count):
            self.unmerge_edges(h)
            self.unextend(h)
        self.count_pairs(t)
        for h in range(self.count):
            self.bars[h * self.size] = self.predicted_bars[h * self.size]
        for s in range(self.layout.shape[0]):
            self.unpredict_source(s, before)
        if self.broken[t]:
            self.share_by_weight(before, self.predicted_bars[self.tape_row])
            self.add_root_scores()

    cdef inline void unmerge_edges(self, Py_ssize_t h) noexcept nogil:
        cdef Py_ssize_t edge, s, p, first = self.first_edge[h], stop = self.first_edge[h + 1]
        cdef vec common
        for edge in range(first, stop):
            self.term_bars[edge] = splat(0)
        for s in range(self.layout.shape[0]):
            p = self.layout[s, ORDER]
            if p == 1:
                self.unmerge_source(h, s, 1)
            elif p == 2:
                self.unmerge_source(h, s, 2)
            elif p:
                self.unmerge_source(h, s, p)
        common = dot(self.shares + first, self.term_bars + first, stop - first)
        for edge in range(first, stop):
            self.term_bars[edge] = self.shares[edge] * (
                (self.term_bars[edge] - common) + self.bars[h * self.size])

    cdef inline void unmerge_source(self, Py_ssize_t h, Py_ssize_t s, Py_ssize_t p) noexcept nogil:
        cdef Py_ssize_t edge
        cdef bint shown = s == self.shows[self.regime_of[h]]
        cdef vec* out
        for edge in range(self.first_edge[h], self.first_edge[h + 1]):
            out = (self.updated_bar + edge * self.largest_block if shown
                   else self.block(self.predicted_bars, self.parents[edge], s))
            self.term_bars[edge] += unmerge(
                p, self.shares[edge], self.arriving(edge, s, shown), self.block(self.after, h, s),
                self.block(self.bars, h, s), shown, self.spare, out)

    cdef inline void unextend(self, Py_ssize_t h) noexcept nogil:
        cdef Py_ssize_t edge, parent, k = self.regime_of[h], s = self.shows[k]
        cdef Py_ssize_t p = self.layout[s, ORDER]
        cdef vec* scores = self.sums + self.layout[s, SCORES_AT]
        cdef vec bar, x_bar = splat(0), mass = self.seen * self.bars[h * self.size]
        for edge in range(self.first_edge[h], self.first_edge[h + 1]):
            parent, bar = self.parents[edge], self.term_bars[edge]
            self.predicted_bars[parent * self.size] += bar
            self.pairs[self.regime_of[parent] * self.n_regimes + k] += bar
            if p:
                x_bar = x_bar + unobserve(
                    p, self.arriving(edge, s, False), self.x[s], self.seen,
                    self.updated_bar + edge * self.largest_block, bar,
                    self.block(self.predicted_bars, parent, s))
        if p:
            scores[<int> BY_MEAN] -= x_bar
            scores[<int> BY_LOG_SD] -= x_bar * self.x[s] + mass
        else:
            add_family_scores(&self.sources[s, 0], self.x[s], mass, scores)

    cdef inline void unpredict_source(self, Py_ssize_t s, vec* before) noexcept nogil:
        cdef Py_ssize_t h, p = self.layout[s, ORDER]
        for h in range(self.count if p else 0):
            unpredict(&self.dynamics[s, 0, 0], p, self.block(before, h, s),
                      self.block(self.predicted_bars, h, s), self.spare,
                      self.block(self.bars, h, s),
                      self.sums + self.layout[s, SCORES_AT] + <int> BY_COEF)

    cdef void add_root_scores(self) noexcept nogil:
        cdef Py_ssize_t s, i, j, p
        cdef vec* bar
        for s in range(self.layout.shape[0]):
            p, bar = self.layout[s, ORDER], self.block(self.predicted_bars, self.count, s)
            for i in range(p):
                for j in range(p):
                    self.sums[self.layout[s, SCORES_AT] + BY_COEF + p + 1 + max(i - j, j - i)] += (
                        bar[p + i * p + j])
