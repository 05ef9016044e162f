# Every kernel, in the order of their dependencies. Each SIMD build includes this file.

include "simd.pxi"
include "memory.pxi"
include "logspace.pxi"
include "links.pxi"
include "lanes.pxi"
include "mehler.pxi"
include "h4m_lanes.pxi"
include "careful_forward.pxi"
include "careful.pxi"
include "bridge.pxi"
include "split.pxi"
include "sample.pxi"
