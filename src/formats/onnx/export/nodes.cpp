// Walks an arranged graph, and writes its movement and reductions. `write_node` lists every
// op that can be exported.

#include <algorithm>

#include "formats/onnx/export/site.hpp"
#include "formats/onnx/export/steps.hpp"
#include "ir/uses.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/linear/fourier.hpp"
#include "ops/linear/held_weights.hpp"
#include "ops/linear/recurrent.hpp"
#include "ops/linear/resize.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "ops/reduction/selection.hpp"

namespace falconet::onnx::writer {
namespace {

using namespace ops;

Term first(const Site& n) { return n.raw(n.input(0)); }

Terms write(const Site& n, const HeldWeights& /*op*/) { return {n.real(n.input(0))}; }

Terms write(const Site& n, const Reshape& op) {
  const Value x = n.input(0);
  Term y = first(n);
  if (x.dtype() != op.type.dtype) {
    // A cast between integers of one width keeps the bits.
    if (!is_integer(x.dtype()) || !is_integer(op.type.dtype) || x.size() != op.type.size()) {
      unsupported("it reads the bytes of {} as {}", x.dtype(), op.type.dtype);
    }
    y = n.draft.cast(y, op.type.dtype);
  }
  return {x.shape() == op.type.shape ? y : n.draft.reshape(y, op.type.shape)};
}

Terms write(const Site& n, const Transpose& op) {
  return {
      n.draft.add("Transpose", {first(n)}, {{"perm", Shape(op.order.begin(), op.order.end())}})};
}

Terms write(const Site& n, const Slice& op) {
  Shape starts, ends, axes, steps;
  for (int axis = 0; axis < std::ssize(op.ranges); ++axis) {
    const auto [start, count, step] = op.ranges[axis];
    if (count == n.input(0).dim(axis) && (step == 1 || count == 1)) continue;
    const int64_t end = start + (count - 1) * step + (step < 0 ? -1 : 1);
    starts.push_back(start);
    ends.push_back(end < 0 ? -INT64_MAX : end);  // -1 would count from the end.
    axes.push_back(axis);
    steps.push_back(step == 0 ? 1 : step);
  }
  if (axes.empty()) return {first(n)};
  return {n.draft.add("Slice", {first(n), list(starts), list(ends), list(axes), list(steps)})};
}

Terms write(const Site& n, const Concat& op) {
  Terms parts;
  for (const Value& part : n.node.inputs) parts.push_back(n.raw(part));
  return {n.draft.add("Concat", std::move(parts), {{"axis", op.axis}})};
}

/// Pads one axis at a time, by padding its positions and gathering those.
Term gathered_padding(const Site& n, const Pad& op) {
  Term y = first(n);
  for (int axis = 0; axis < n.output().rank(); ++axis) {
    if (op.before[axis] == 0 && op.after[axis] == 0) continue;
    const Value positions = iota(n.output().graph(), n.input(0).dim(axis), DType::int64);
    const Value padded = pad(positions, {op.before[axis]}, {op.after[axis]}, op.mode);
    y = n.draft.add("Gather", {y, n.raw(padded, "positions")}, {{"axis", axis}});
  }
  return y;
}

Terms write(const Site& n, const Pad& op) {
  // ONNX has no `symmetric`, and runtimes won't reflect more than once.
  bool is_plain = op.mode != PadMode::symmetric && op.mode != PadMode::wrap;
  for (int axis = 0; op.mode == PadMode::reflect && axis < n.output().rank(); ++axis) {
    is_plain &= std::max(op.before[axis], op.after[axis]) < n.input(0).dim(axis);
  }
  if (!is_plain) return {gathered_padding(n, op)};
  Shape pads = op.before;
  pads.insert(pads.end(), op.after.begin(), op.after.end());
  Term fill = n.raw(n.input(1), "fill");
  if (fill.constant) {
    fill.type.shape.clear();
  } else if (fill) {
    fill = n.draft.reshape(fill, {});
  }
  constexpr std::array modes{"constant", "edge", "reflect"};
  return {n.draft.add("Pad", {first(n), list(pads), fill},
                      {{"mode", modes.at(static_cast<size_t>(op.mode))}})};
}

/// If the Copy only repeats its input, the shape under which that broadcasts to the region.
std::optional<Shape> repeated_shape(const Copy& op, Value x) {
  const CopyRegion& region = op.regions.front();
  if (op.regions.size() > 1 || region.target_strides != dense_strides(region.extents)) return {};
  Shape shape = region.extents;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (region.source_strides[i] == 0) shape[i] = 1;
  }
  const bool reads_all = element_count(shape) == x.size() && region.source_offset == 0 &&
                         broadcast_strides(shape, region.extents) == region.source_strides;
  return reads_all ? std::optional(shape) : std::nullopt;
}

Terms write(const Site& n, const Copy& op) {
  const Value x = n.input(op.regions.front().input);
  if (const auto shape = repeated_shape(op, x)) {
    const Term all = n.draft.add(
        "Expand", {n.draft.reshape(n.raw(x), *shape), list(op.regions.front().extents)});
    return {n.draft.reshape(all, op.type.shape)};
  }
  // The same Copy of each element's position says what to gather.
  Terms parts;
  Values positions;
  int64_t offset = 0;
  for (const Value& input : n.node.inputs) {
    parts.push_back(n.draft.reshape(n.raw(input), {input.size()}));
    positions.push_back(iota(x.graph(), input.size(), DType::int64) + static_cast<double>(offset));
    offset += input.size();
  }
  const Term all = parts.size() > 1 ? n.draft.add("Concat", parts, {{"axis", 0}}) : parts.front();
  const Value sources = copy(positions, {DType::int64, op.type.shape}, op.regions);
  return {n.draft.add("Gather", {all, n.raw(sources, "positions")})};
}

/// Indices as GatherND and ScatterND take them, each a list of one coordinate.
Term coordinates(const Site& n) {
  return n.draft.add("Unsqueeze", {n.draft.cast(n.raw(n.input(1)), DType::int64), list({-1})});
}

Terms write(const Site& n, const Gather& op) {
  if (op.batch_axes == 0) {
    return {n.draft.add("Gather", {first(n), n.raw(n.input(1), "indices")}, {{"axis", op.axis}})};
  }
  if (op.axis != op.batch_axes) unsupported("it gathers along an axis apart from its batch axes");
  return {n.draft.add("GatherND", {first(n), coordinates(n)}, {{"batch_dims", op.batch_axes}})};
}

Terms write(const Site& n, const Scatter& op) {
  constexpr std::array reductions{"none", "add", "mul", "min", "max"};
  return {n.draft.add("ScatterND", {first(n), coordinates(n), n.raw(n.input(2))},
                      {{"reduction", reductions.at(static_cast<size_t>(op.combine))}})};
}

Terms write(const Site& n, const Reduce& op) {
  constexpr std::array types{"ReduceSum", "ReduceMean", "ReduceProd", "ReduceMin",
                             "ReduceMax", "ArgMin",     "ArgMax"};
  const char* type = types.at(static_cast<size_t>(op.kind));
  const Type& input = n.input(0).type();
  const bool is_narrow =
      !input.is_quantised() && !is_float(input.dtype) && size_of(input.dtype) < 4;
  const Term x = is_narrow ? n.draft.cast(first(n), DType::int32) : n.real(n.input(0));
  if (op.kind == Reduction::arg_min || op.kind == Reduction::arg_max) {
    return {n.draft.add(type, {x}, {{"axis", op.axes[0]}, {"select_last_index", op.last_of_ties}})};
  }
  const Term y = n.draft.add(type, {x, list({op.axes.begin(), op.axes.end()})},
                             {{"noop_with_empty_axes", op.axes.empty()}});
  return {is_narrow ? n.draft.cast(y, n.output().dtype()) : n.stored(y)};
}

Terms write(const Site& n, const Scan& op) {
  if (op.kind != Reduction::sum) unsupported("it takes a running product");
  return {n.draft.add("CumSum", {first(n), scalar(op.axis, DType::int64)},
                      {{"exclusive", op.exclusive}, {"reverse", op.reverse}})};
}

Terms write(const Site& n, const Softmax& op) {
  Term x = n.real(n.input(0));
  const DType dtype = op.output ? DType::float32 : n.output().dtype();
  if (op.beta != 1) x = n.draft.add("Mul", {x, scalar(op.beta, dtype)});
  return {n.stored(n.draft.add("Softmax", {x}, {{"axis", op.axis}}))};
}

Terms write(const Site& n, const TopK& op) {
  Terms results =
      n.draft.add("TopK", {n.real(n.input(0)), list({op.k})}, {{"largest", op.largest}}, 2);
  if (n.input(0).type().is_quantised()) {
    results[0] = quantise_linear(n.draft, results[0], n.input(0).type());
  }
  return results;
}

Terms write(const Site& n, const FFT& op) {
  n.draft.need_opset(20);  // From which the axis is the last but one, unless another is given.
  const Value x = n.input(0);
  const Term rows = n.draft.reshape(first(n), {x.size() / x.dim(-2) / 2, x.dim(-2), 2});
  const Term y =
      n.draft.add("DFT", {rows, Term(), scalar(1, DType::int64)}, {{"inverse", op.inverse}});
  return {n.draft.reshape(y, x.shape())};
}

template <class... Ops>
Terms write_one_of(const Site& n, const Op& op) {
  Terms results;
  const bool is_known =
      ((typeid(op) == typeid(Ops) && (results = write(n, static_cast<const Ops&>(op)), true)) ||
       ...);
  if (!is_known) unsupported("it uses {}", op.name());
  return results;
}

Terms write_node(const Site& n) {
  if (const auto* rearranged = n.node.as<Rearranged>()) {
    return write_one_of<Conv, ConvTranspose, Pool, Recurrent>(n, *rearranged->op);
  }
  return write_one_of<Map, MatMul, HeldWeights, Reshape, Transpose, Slice, Concat, Pad, Copy,
                      Gather, Scatter, Reduce, Scan, Softmax, Resize, TopK, FFT>(n, *n.node.op);
}

/// A port has no scale in ONNX, so a quantised one carries the numbers that it stands for.
Terms ports_of(const Values& values, const std::vector<TensorInfo>& infos, Names& names) {
  Terms ports;
  for (size_t i = 0; i < values.size(); ++i) {
    const Type& type = values[i].type();
    const std::string& name = infos.at(i).name;
    ports.push_back({names.take(name.empty() ? "unnamed" : name),
                     {type.is_quantised() ? DType::float32 : type.dtype, type.shape}});
  }
  return ports;
}

}  // namespace

Draft draft_of(const Graph& graph, const Interface& interface) {
  Draft draft;
  Terms terms(graph.value_count());
  draft.inputs = ports_of(graph.inputs(), interface.inputs, draft.names);
  draft.outputs = ports_of(graph.outputs, interface.outputs, draft.names);
  for (size_t i = 0; i < draft.inputs.size(); ++i) {
    const Value input = graph.inputs()[i];
    terms[input.id()] = input.type().is_quantised()
                            ? quantise_linear(draft, draft.inputs[i], input.type())
                            : draft.inputs[i];
  }

  const Uses uses(graph);
  for (const Node* node : uses.live_nodes()) {
    draft.layer = node->origins.empty() ? "" : node->origins.front();
    try {
      const Terms results = write_node({draft, *node, terms});
      for (size_t i = 0; i < results.size(); ++i) terms[node->outputs[i].id()] = results[i];
    } catch (const Error& error) {
      fail(error.kind(), "layer '{}' can't be exported to ONNX: {}", draft.layer, error.what());
    }
  }

  draft.layer.clear();
  for (size_t i = 0; i < draft.outputs.size(); ++i) {
    const Term result = Site{draft, Node(), terms}.real(graph.outputs[i], "constant");
    const std::string& name = draft.outputs[i].name;
    draft.nodes.push_back({"", "Identity", {result}, {}, {name}, name});
  }
  return draft;
}

}  // namespace falconet::onnx::writer
