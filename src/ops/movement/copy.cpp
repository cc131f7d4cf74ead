#include "ops/movement/copy.hpp"

#include <algorithm>

#include "ops/shape_rule.hpp"

namespace falconet::ops {
namespace {

void expect_within(const SymShape& extents, SymInt offset, const SymShape& strides,
                   const Type& array) {
  require(strides.size() == extents.size(), "a Copy region of {} has the strides {}", extents,
          strides);
  SymInt first = offset;
  SymInt last = offset;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const SymInt span = checked_mul(extents[axis] - 1, strides[axis]);
    SymInt& end = span < 0 ? first : last;
    end = checked_add(end, span);
  }
  require(first >= 0 && last < array.size(),
          "a Copy region of {} at offset {} with the strides {} lies outside {}", extents, offset,
          strides, array);
}

bool is_whole(const CopyRegion& region, Value input) {
  return region.extents.size() == 1 && region.extents[0] == input.size() &&
         region.source_offset == 0 && region.source_strides[0] == 1 && region.target_offset == 0 &&
         region.target_strides[0] == 1;
}

}  // namespace

std::string Reshape::attributes() const { return text("{}{}", exact_text(type), type.shape); }

SharedOp Reshape::rebound(const SymIntUpdate& update) const {
  auto op = std::make_shared<Reshape>(*this);
  std::ranges::for_each(op->type.shape, update);
  return op;
}

std::vector<Type> Reshape::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 1);
  require(inputs[0].size() * size_of(inputs[0].dtype()) == type.size() * size_of(type.dtype),
          "{} can't be reshaped to {}: their sizes differ", inputs[0].type(), type);
  return {type};
}

CopyRegion CopyRegion::simplified() const {
  CopyRegion result{input, {}, source_offset, {}, target_offset, {}};
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const SymInt extent = extents[axis];
    if (extent == 1) continue;
    if (!result.extents.empty() && result.source_strides.back() == source_strides[axis] * extent &&
        result.target_strides.back() == target_strides[axis] * extent) {
      result.extents.back() *= extent;
      result.source_strides.back() = source_strides[axis];
      result.target_strides.back() = target_strides[axis];
    } else {
      result.extents.push_back(extent);
      result.source_strides.push_back(source_strides[axis]);
      result.target_strides.push_back(target_strides[axis]);
    }
  }
  if (result.extents.empty())
    result.extents = result.source_strides = result.target_strides = SymShape{1};
  return result;
}

std::string Copy::attributes() const {
  std::string line = text("{}{}", exact_text(type), type.shape);
  for (const CopyRegion& region : regions) {
    line += text(" {{{} of input {} at {} by {} to {} by {}}}", region.extents, region.input,
                 region.source_offset, region.source_strides, region.target_offset,
                 region.target_strides);
  }
  return line;
}

SharedOp Copy::rebound(const SymIntUpdate& update) const {
  auto op = std::make_shared<Copy>(*this);
  std::ranges::for_each(op->type.shape, update);
  for (CopyRegion& region : op->regions) {
    update(region.source_offset);
    update(region.target_offset);
    for (SymShape* list : {&region.extents, &region.source_strides, &region.target_strides}) {
      std::ranges::for_each(*list, update);
    }
  }
  return op;
}

std::vector<Type> Copy::result_types(const Values& inputs) const {
  if (type.size() == 0) return {type};
  SymInt written = 0;
  for (const CopyRegion& region : regions) {
    require(region.input >= 0 && region.input < std::ssize(inputs),
            "a Copy reads input {}, but has {}", region.input, inputs.size());
    const Type& source = inputs[region.input].type();
    require(source.dtype == type.dtype, "{} can't be copied into {}", source, type);
    const SymInt count = element_count(region.extents);
    require(count > 0 && region.extents.size() <= max_rank,
            "a Copy region of {} is empty or has more than {} axes", region.extents, max_rank);
    expect_within(region.extents, region.source_offset, region.source_strides, source);
    expect_within(region.extents, region.target_offset, region.target_strides, type);
    written = checked_add(written, count);
  }
  require(written == type.size(), "a Copy writes {} elements into {}", written, type);
  return {type};
}

Value copy(const Values& inputs, Type type, const std::vector<CopyRegion>& regions) {
  Copy op;
  op.type = std::move(type);
  for (const CopyRegion& region : regions) {
    if (element_count(region.extents) > 0) op.regions.push_back(region.simplified());
  }
  if (op.regions.size() == 1) {
    const Value source = inputs.at(op.regions[0].input);
    if (is_whole(op.regions[0], source)) return view(source, std::move(op.type));
  }
  return inputs.at(0).graph().apply(std::move(op), inputs);
}

Value view(Value x, Type type) {
  if (x.type() == type) return x;
  if (const Node* producer = x.producer(); producer != nullptr && producer->as<Reshape>()) {
    x = producer->inputs[0];
    if (x.type() == type) return x;
  }
  Reshape op;
  op.type = std::move(type);
  return x.graph().apply(std::move(op), {x});
}

}  // namespace falconet::ops
