#pragma once

// What the machine can do at best, measured on a session's own threads.

#include "runtime/plan/executable.hpp"

namespace falconet {

/// Operations a second on numbers of that type, or 0 if the backend is a device that can't tell.
double measure_peak_flops(const Backend* backend, DType operands, Workspace& workspace);

/// Bytes read and written a second, in arrays too large for the caches.
double measure_peak_bytes(Workspace& workspace);

}  // namespace falconet
