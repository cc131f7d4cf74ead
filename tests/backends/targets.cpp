#include "backends/trial.hpp"

namespace falconet::testing {

std::vector<cpu::Target> targets_under_test() { return cpu::supported_targets(); }

}  // namespace falconet::testing
