#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/copy.hpp"

namespace falconet::ops {

SharedCompactTensor Copy::fold_compact_form(const Values& /*inputs*/) const { return nullptr; }
SharedCompactTensor Map::fold_compact_form(const Values& /*inputs*/) const { return nullptr; }

}  // namespace falconet::ops
