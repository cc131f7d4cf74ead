#pragma once

#include "ops/elementwise/elementwise.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {

/// Casts a float16 cache to float32. Unlike a plain cast, it lets a rewrite round to float16 the
/// rows that are then added to the cache, since they will be stored that way.
struct WidenCache final : Op {
  std::string_view name() const override { return "WidenCache"; }
  std::string attributes() const override { return ""; }
  std::vector<Type> result_types(const Values& inputs) const override {
    expect_inputs(*this, inputs, 1);
    require(inputs[0].dtype() == DType::float16, "the cache {} must be float16", inputs[0].type());
    return {Type(DType::float32, inputs[0].shape())};
  }
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override { return {widened(inputs[0])}; }
};

}  // namespace falconet::ops
