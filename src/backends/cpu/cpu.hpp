#pragma once

#include "backends/backend.hpp"
#include "backends/cpu/target.hpp"

namespace falconet {

/// The vectorised, threaded backend. `target` must be one of `supported_targets()`.
std::unique_ptr<Backend> make_cpu_backend(cpu::Target target);

}  // namespace falconet
