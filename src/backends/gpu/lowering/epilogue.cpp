#include "backends/gpu/lowering/epilogue.hpp"

#include <algorithm>
#include <numeric>

#include "backends/gpu/lowering/expression.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace falconet::gpu {
namespace {

/// The parameters that are kept free for the variant, which adds its own after the epilogue is
/// made.
constexpr size_t reserved_parameters = 13;

/// Adjacent axes of the result along which an input is not broadcast, merged into one. For the
/// result's flat `index`, they add index / below % extent * stride to the offset in the input.
struct OffsetTerm {
  int64_t below;
  int64_t extent;
  int64_t stride;
};

/// The terms of the offset in `input` when it is broadcast to `shape`, innermost first.
std::vector<OffsetTerm> offset_terms(const Shape& input, const Shape& shape) {
  const Shape strides = broadcast_strides(input, shape);
  std::vector<OffsetTerm> terms;
  int64_t below = 1;
  for (size_t axis = shape.size(); axis-- > 0; below *= shape[axis]) {
    if (shape[axis] == 1 || strides[axis] == 0) continue;
    if (!terms.empty() && terms.back().below * terms.back().extent == below) {
      terms.back().extent *= shape[axis];
    } else {
      terms.push_back({below, shape[axis], strides[axis]});
    }
  }
  return terms;
}

/// Whether the Map is an inexact function of one 8-bit input. Such a Map becomes a lookup table
/// that the host computes, so that every backend gives the same bits.
bool uses_lookup_table(const Node& map) {
  const ops::Expression& expression = map.as<ops::Map>()->expression;
  return map.inputs.size() == 1 && is_8_bit(map.inputs[0].dtype()) &&
         size_of(expression.back().dtype) <= 4 && is_storable(expression.back().dtype) &&
         !std::ranges::all_of(expression, [](const auto& it) { return ops::is_exact(it.op); });
}

/// The expression's result for each of the 256 values of its input.
Bytes tabulate(const ops::Expression& expression) {
  std::array<uint8_t, 256> all{};
  std::iota(all.begin(), all.end(), 0);
  const ops::ScalarInterpreter interpreter(expression);
  const Bytes scratch = Bytes::allocate(interpreter.scratch_size());
  Bytes table = Bytes::allocate(all.size() * size_of(expression.back().dtype));
  const auto* input = reinterpret_cast<const std::byte*>(all.data());
  const int64_t step = 1;
  interpreter.run(&input, &step, table.data(), all.size(), scratch.data());
  return table;
}

/// Whether a Map can join a dispatch that already has this many bindings and parameters.
bool fits(const Node& map, Value chained_input, size_t bindings, size_t parameters,
          const driver::Limits& limits) {
  const auto& op = *map.as<ops::Map>();
  bindings += uses_lookup_table(map) ? 1 : 0;
  parameters += std::ranges::count(op.expression, ops::Scalar::literal, &ops::Instruction::op);
  for (const Value& input : map.inputs) {
    if (input == chained_input) continue;
    ++bindings;
    parameters += 5 * offset_terms(input.shape(), op.shape).size();
  }
  return bindings + 1 <= static_cast<size_t>(limits.bindings) &&
         parameters + reserved_parameters <= driver::max_parameters;
}

}  // namespace

Epilogue::Epilogue(Dispatch& dispatch, DType dtype, DispatchBuilder& builder)
    : dispatch_(dispatch),
      builder_(builder),
      first_dtype_(dtype),
      statements_(text("  VALUE own = wrap_{}(value);\n", dtype)) {}

bool Epilogue::has_room_for(const Node& map, Value chained_input) const {
  return fits(map, chained_input, dispatch_.operands.size(), dispatch_.parameters.size(),
              builder_.limits);
}

std::string Epilogue::add_input(Value input, const Shape& shape) {
  std::string name = text("in{}", dispatch_.operands.size());
  dispatch_.read(name, input);
  const bool is_dense = input.size() == element_count(shape);
  const std::vector<OffsetTerm> terms =
      is_dense ? std::vector<OffsetTerm>() : offset_terms(input.shape(), shape);
  std::string position = is_dense ? "(i)" : "0";
  for (size_t i = 0; i < terms.size(); ++i) {
    const std::string term = text("{}_{}", name, i);
    const auto [below, extent, stride] = terms[i];
    std::string along = "(i)";
    if (below > 1) {
      dispatch_.set_divisor(term + "_below", below);
      along = text("over_{}_below(i)", term);
    }
    dispatch_.set_divisor(term + "_extent", extent);
    position += text(" + ({0} - over_{1}_extent({0}) * p_{1}_extent)", along, term);
    if (stride > 1) {
      dispatch_.set(term + "_stride", stride);
      position += text(" * p_{}_stride", term);
    }
  }
  dispatch_.define(text("at_{}(i)", name), text("({})", position));

  const std::string_view type = register_type(input.dtype());
  arguments_ += text(", {} {}", type, name);
  single_inputs_ += text(", load_{0}(at_{0}(index))", name);
  const bool is_vectorised =
      is_dense || (!terms.empty() && terms[0].below == 1 && terms[0].extent % 4 == 0);
  if (is_vectorised) vec4_loads_ += text("  {0}4 {1} = load4_{1}(at_{1}(index));\n", type, name);
  for (int lane = 0; lane < 4; ++lane) {
    lane_inputs_[lane] += is_vectorised ? text(", {}.{}", name, "xyzw"[lane])
                                        : text(", load_{0}(at_{0}(index + {1}))", name, lane);
  }
  return name;
}

void Epilogue::add(const Node& map, Value chained_input) {
  const auto& op = *map.as<ops::Map>();
  std::vector<std::string> inputs;
  for (const Value& input : map.inputs) {
    inputs.push_back(input == chained_input ? current_ : add_input(input, op.shape));
  }
  current_ = text("map{}", maps_++);
  if (!uses_lookup_table(map)) {
    statements_ += write_expression(map, inputs, current_, dispatch_);
    return;
  }
  const DType dtype = map.outputs[0].dtype();
  dispatch_.add({current_ + "_table", dtype, {}, builder_.upload(tabulate(op.expression).span())});
  statements_ +=
      text("  {0} {1} = load_{1}_table({2} & 255);\n", register_type(dtype), current_, inputs[0]);
}

void Epilogue::store_into(Value result) {
  const DType dtype = result.dtype();
  dispatch_.write_result(result, dtype);
  dispatch_.define("VALUE", register_type(first_dtype_));
  dispatch_.define("VALUE4", text("{}4", register_type(first_dtype_)));
  dispatch_.define("MAKE_VALUE4", is_float(first_dtype_) ? "FLOAT4" : "INT4");
  const char* encode = dtype == DType::float32   ? "bits_of"
                       : dtype == DType::float16 ? "pack_fp16"
                                                 : "";
  dispatch_.epilogue = text(R"(
int apply(ARGS VALUE value{}) {{
{}  return {}({});
}}
void finish(ARGS int index, VALUE value) {{ store(PASS index, apply(PASS value{})); }}
void finish4(ARGS int index, VALUE4 values) {{
{}  store4(PASS index, INT4(apply(PASS values.x{}), apply(PASS values.y{}),
                          apply(PASS values.z{}), apply(PASS values.w{})));
}}
void finish_some(ARGS int index, int count, VALUE4 values) {{
#if RESULT_VECTORISED
  finish4(PASS index, values);
#else
  for (int i = 0; i < min(count, 4); ++i) {{
    finish(PASS index + i, i == 0 ? values.x : i == 1 ? values.y : i == 2 ? values.z : values.w);
  }}
#endif
}}
)",
                            arguments_, statements_, encode, current_, single_inputs_, vec4_loads_,
                            lane_inputs_[0], lane_inputs_[1], lane_inputs_[2], lane_inputs_[3]);
}

Refusal refuse_map(const Node& node, const driver::Limits& limits) {
  if (!fits(node, {}, 0, 1, limits)) return "it has more operands than the device can bind";
  return uses_lookup_table(node) ? std::nullopt : refuse_expression(node);
}

void lower_map(const Node& node, DispatchBuilder& builder) {
  Dispatch dispatch("map", {"map"}, node.origins);
  const int64_t count = node.outputs[0].size();
  dispatch.set("count", count);
  builder.add_with_maps(std::move(dispatch), node, builder.one_thread_per_item(ceil_div(count, 4)));
}

}  // namespace falconet::gpu
