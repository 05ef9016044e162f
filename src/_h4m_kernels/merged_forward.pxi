# The merged Gaussian-sum filter, for AR sources of any order and number.
#
# A hypothesis holds a log-weight, a best-path score, and a Kalman block for each source with
# memory. Each step extends it by every allowed regime, along the edges of a trellis, and merges
# the edges into one hypothesis by matching moments. One more hypothesis, the root, holds the
# stationary blocks and has weight only where a sequence opens. NaN is a step with no update.

cdef enum:  # the head of a hypothesis
    LOG_WEIGHT
    BEST_PATH
    HYPOTHESIS_HEAD

cdef enum:  # the columns of the table of sources with memory
    ORDER
    BLOCK_AT  # within a hypothesis
    SCORES_AT  # within the sums: the mean, log width, coefs, noise, then the autocorrelations


cdef class MergedForward(Lanes):
    cdef:
        const int64_t[::1] regime_of  # each hypothesis; the root's is 0
        const int64_t[::1] parents  # of the edges, which are sorted by the hypothesis reached
        const int64_t[::1] first_edge
        const int64_t[::1] shows
        const int64_t[:, ::1] layout
        const double[:, ::1] sources
        const double[:, :, ::1] dynamics  # (source, 2, lag): the coefs then the noise; correlations
        Py_ssize_t count, size, largest_block  # of the hypotheses, the root apart; of one

        vec* hypotheses  # in the state
        vec* predicted  # (count + 1, size)
        vec* updated  # by edge: the shown source's block
        vec* shares  # by edge
        vec* origins  # by hypothesis: the parent on its best path
        vec* x  # by source: the standardised sample
        vec* own  # by source: the part of its log-density that no block affects
        vec* spare
        vec* regimes  # (regime)
        double* log_heights
        vec seen

    cdef void allocate_forward(self) except *:
        cdef Py_ssize_t s, i, j, p, edges = self.parents.shape[0]
        cdef vec* root
        self.hypotheses = self.doubt + self.n_regimes
        self.predicted = self.vectors((self.count + 1) * self.size)
        self.updated = self.vectors(edges * self.largest_block)
        self.shares = self.vectors(edges)
        self.origins = self.vectors(self.count)
        self.x, self.own = self.vectors(self.layout.shape[0]), self.vectors(self.layout.shape[0])
        self.spare = self.vectors(max(self.count, self.largest_block))
        self.regimes = self.vectors(self.n_regimes)
        self.log_heights = self.doubles(self.layout.shape[0])
        clear(self.predicted + self.count * self.size, self.size)
        for s in range(self.layout.shape[0]):
            self.log_heights[s] = log(self.sources[s, HEIGHT])
            p = self.layout[s, ORDER]
            root = self.block(self.predicted, self.count, s)
            for i in range(p):
                for j in range(p):
                    root[p + i * p + j] = splat(self.dynamics[s, 1, max(i - j, j - i)])

    cdef inline vec* block(self, vec* table, Py_ssize_t h, Py_ssize_t source) noexcept nogil:
        return table + h * self.size + self.layout[source, BLOCK_AT]

    cdef inline vec* arriving(self, Py_ssize_t edge, Py_ssize_t source, bint shown) noexcept nogil:
        """A source's block along an edge."""
        if shown:
            return self.updated + edge * self.largest_block
        return self.block(self.predicted, self.parents[edge], source)

    cdef void reset(self) noexcept nogil:
        """The first step opens a sequence, so all that matters is a total weight of 1."""
        cdef Py_ssize_t h
        for h in range(1, self.count):
            self.hypotheses[h * self.size + <int> LOG_WEIGHT] = splat(NEVER)

    cdef double log_share(self, Py_ssize_t k, Py_ssize_t lane) noexcept nogil:
        cdef Py_ssize_t h, column = BEST_PATH if self.mode == DECODE else LOG_WEIGHT
        cdef double top = NEVER
        for h in range(self.count):
            if self.regime_of[h] == k:
                top = max(top, lanes_of(self.hypotheses + h * self.size + column)[lane])
        return top if top > 1e-100 * NEVER else -INFINITY

    cdef void advance(self, Py_ssize_t count, vec* tape, Py_ssize_t stride) noexcept nogil:
        cdef Py_ssize_t t
        for t in range(count):
            if stride:
                memcpy(tape + t * stride, self.hypotheses, self.tape_row * sizeof(vec))
            self.step(t, self.hypotheses, self.hypotheses)
            if self.mode == FILTER or t == count - 1:
                self.weigh(self.hypotheses)
                self.add_by_regime(self.spare, 1, self.probability)
            if self.mode == FILTER:
                self.write_rows(t, 1, self.probability)

    cdef void weigh(self, const vec* hypotheses) noexcept nogil:
        """Put the weights in `spare`."""
        cdef Py_ssize_t h
        for h in range(self.count):
            self.spare[h] = hypotheses[h * self.size + <int> LOG_WEIGHT]
        exp_all(self.spare, self.count)

    cdef void add_by_regime(self, const vec* values, Py_ssize_t stride, vec* out) noexcept nogil:
        cdef Py_ssize_t h
        clear(out, self.n_regimes)
        for h in range(self.count):
            out[self.regime_of[h]] += values[h * stride]

    cdef void step(self, Py_ssize_t t, vec* before, vec* after) noexcept nogil:
        """`after` may be `before`."""
        cdef Py_ssize_t h, s
        cdef const vec* move = self.move_at(t)
        self.read_sample(t)
        for s in range(self.layout.shape[0]):
            self.predict_source(s, before)
        self.open_sequences(t, before)
        for h in range(self.count):
            self.extend(h, move, after + h * self.size)
        exp_all(self.shares, self.parents.shape[0])
        for h in range(self.count):
            self.merge(h, after + h * self.size)
        self.normalise(after)

    cdef inline void read_sample(self, Py_ssize_t t) noexcept nogil:
        cdef Py_ssize_t s
        cdef vec x, exponent, limit = splat(1e100)
        self.seen = where_above(vabs(self.samples[t]), splat(-1), splat(1), splat(0))
        for s in range(self.layout.shape[0]):
            x = (self.samples[t] - self.sources[s, MEAN]) * self.sources[s, INVERSE_SD]
            self.x[s] = x = where_above(self.seen, splat(0), vmin(vmax(x, -limit), limit), splat(1))
            exponent = splat(self.log_heights[s])
            if self.layout[s, ORDER] == 0:
                exponent = exponent + vmax(family_exponent(&self.sources[s, 0], x), splat(NEVER))
            self.own[s] = self.seen * exponent

    cdef inline void predict_source(self, Py_ssize_t s, vec* before) noexcept nogil:
        cdef Py_ssize_t h, p = self.layout[s, ORDER]
        cdef const double* coefs = &self.dynamics[s, 0, 0]
        for h in range(self.count if p else 0):
            if p == 1:  # a constant order lets the compiler drop the loops
                predict(coefs, coefs[1], 1, self.block(before, h, s),
                        self.block(self.predicted, h, s))
            else:
                predict(coefs, coefs[p], p, self.block(before, h, s),
                        self.block(self.predicted, h, s))

    cdef inline vec opening_at(self, Py_ssize_t t) noexcept nogil:
        cdef Py_ssize_t lane
        cdef vec opens = splat(0)
        for lane in range(LANES if self.broken[t] else 0):
            lanes_of(&opens)[lane] = self.kind_at(t, lane) != PLAIN
        return opens

    cdef inline void open_sequences(self, Py_ssize_t t, const vec* before) noexcept nogil:
        """Copy the heads, giving all the weight to the root in lanes where a sequence opens."""
        cdef Py_ssize_t h, i
        cdef vec opens = self.opening_at(t), never = splat(NEVER)
        cdef vec* root = self.predicted + self.count * self.size
        root[<int> LOG_WEIGHT] = root[<int> BEST_PATH] = never
        for h in range(self.count):
            for i in range(h * self.size, h * self.size + HYPOTHESIS_HEAD):
                self.predicted[i] = where_above(opens, splat(0), never, before[i])
        if self.broken[t]:
            self.weigh(before)
            root[<int> LOG_WEIGHT] = where_above(opens, splat(0),
                                                 vlog(sum_of(self.spare, self.count)), never)
            root[<int> BEST_PATH] = where_above(opens, splat(0), splat(0), never)

    cdef inline void extend(self, Py_ssize_t h, const vec* move, vec* after) noexcept nogil:
        """Update along each edge into h. Its share is left as a logarithm, less the largest."""
        cdef Py_ssize_t edge, parent, k = self.regime_of[h], s = self.shows[k]
        cdef Py_ssize_t p = self.layout[s, ORDER]
        cdef vec term, way, top = splat(NEVER), best = splat(-INFINITY)
        for edge in range(self.first_edge[h], self.first_edge[h + 1]):
            parent = self.parents[edge]
            term = move[self.regime_of[parent] * self.n_regimes + k] + self.own[s]
            if p == 1:
                term = term + observe(1, self.arriving(edge, s, False), self.x[s], self.seen,
                                      self.arriving(edge, s, True))
            elif p:
                term = term + observe(p, self.arriving(edge, s, False), self.x[s], self.seen,
                                      self.arriving(edge, s, True))
            way = term + self.predicted[parent * self.size + <int> BEST_PATH]
            if self.mode == DECODE:
                self.origins[h] = where_above(way, best, splat(parent), self.origins[h])
            best = vmax(way, best)
            term = vmax(term + self.predicted[parent * self.size + <int> LOG_WEIGHT], splat(NEVER))
            self.shares[edge], top = term, vmax(term, top)
        for edge in range(self.first_edge[h], self.first_edge[h + 1]):
            self.shares[edge] -= top
        after[<int> LOG_WEIGHT], after[<int> BEST_PATH] = top, vmax(best, splat(NEVER))

    cdef inline void merge(self, Py_ssize_t h, vec* after) noexcept nogil:
        cdef Py_ssize_t edge, s, p, first = self.first_edge[h], stop = self.first_edge[h + 1]
        cdef Py_ssize_t shown = self.shows[self.regime_of[h]]
        cdef vec total
        if stop - first > 1:
            total = sum_of(self.shares + first, stop - first)
            after[<int> LOG_WEIGHT] += vlog(total)
            total = splat(1) / total
            for edge in range(first, stop):
                self.shares[edge] *= total
        for s in range(self.layout.shape[0]):
            p = self.layout[s, ORDER]
            if p == 1:
                self.merge_source(first, stop, s, 1, s == shown, self.block(after, 0, s))
            elif p == 2:
                self.merge_source(first, stop, s, 2, s == shown, self.block(after, 0, s))
            elif p:
                self.merge_source(first, stop, s, p, s == shown, self.block(after, 0, s))

    cdef inline void merge_source(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t s,
                                  Py_ssize_t p, bint shown, vec* merged) noexcept nogil:
        cdef Py_ssize_t edge, i
        if stop - first == 1:
            copy(self.arriving(first, s, shown), p + p * p, merged)
            return
        for i in range(p + p * p):
            merged[i] = splat(0)
        for edge in range(first, stop):
            add_scaled(self.shares[edge], self.arriving(edge, s, shown), p, False, merged)
        for edge in range(first, stop):
            add_spread(p, self.shares[edge], self.arriving(edge, s, shown), merged, self.spare)

    cdef inline void normalise(self, vec* after) noexcept nogil:
        """Make the largest weight 1, and the best path's score 0."""
        cdef Py_ssize_t h, column
        cdef vec top
        for column in range(HYPOTHESIS_HEAD):
            top = after[column]
            for h in range(1, self.count):
                top = vmax(after[h * self.size + column], top)
            for h in range(self.count):
                after[h * self.size + column] -= top
            if column == LOG_WEIGHT:  # minus infinity tells the walk that a sample is impossible
                self.state[<int> OFFSET] += where_above(top, splat(1e-50 * NEVER), top,
                                                        splat(-INFINITY))
