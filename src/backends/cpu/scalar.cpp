#include "backends/cpu/secondary.hpp"
#include "backends/reference/reference.hpp"

namespace falconet::cpu {

void lower_scalar(const Node& node, Lowering& lowering) {
  Step scalar = reference_step(node);
  lowering.add_step(node, {}, nullptr) = std::move(scalar);
}

}  // namespace falconet::cpu
