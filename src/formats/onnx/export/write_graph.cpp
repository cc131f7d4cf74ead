// Walks a graph that is in ONNX's layouts, and writes each node. Data movement, reductions and the
// other simple ops are written here. `write_node` lists every op that can be exported.

#include <algorithm>

#include "formats/onnx/export/export_context.hpp"
#include "formats/onnx/export/phases.hpp"
#include "ir/shape_tensor.hpp"
#include "ir/uses.hpp"
#include "ops/callback.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/round_activations.hpp"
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

OnnxValue first_input(const ExportContext& context) { return context.raw_value(context.input(0)); }

OnnxValues write(const ExportContext& context, const HeldWeights& /*op*/) {
  return {context.real_value(context.input(0))};
}

/// The exported weights are floats, so their activations need no rounding.
OnnxValues write(const ExportContext& context, const RoundTo8Bits& /*op*/) {
  return {first_input(context)};
}

OnnxValues write(const ExportContext& context, const Reshape& op) {
  const Value x = context.input(0);
  OnnxValue y = first_input(context);
  if (x.dtype() != op.type.dtype) {
    // A cast between integers of one width keeps the bits.
    if (!is_integer(x.dtype()) || !is_integer(op.type.dtype) || x.size() != op.type.size()) {
      unsupported("it reads the bytes of {} as {}", x.dtype(), op.type.dtype);
    }
    y = context.target.cast(y, op.type.dtype);
  }
  return {x.shape() == op.type.shape ? y : context.target.reshape(y, op.type.shape)};
}

OnnxValues write(const ExportContext& context, const Transpose& op) {
  return {context.target.add("Transpose", {first_input(context)},
                             {{"perm", Shape(op.order.begin(), op.order.end())}})};
}

OnnxValues write(const ExportContext& context, const Slice& op) {
  SymShape starts, ends, steps;
  Shape axes;
  for (int axis = 0; axis < std::ssize(op.ranges); ++axis) {
    const auto [start, count, step] = op.ranges[axis];
    if (count == context.input(0).dim(axis) && (step == 1 || count == 1)) continue;
    const SymInt end = start + (count - 1) * step + (step < 0 ? -1 : 1);
    starts.push_back(start);
    ends.push_back(end < 0 ? SymInt(-INT64_MAX) : end);  // -1 would count from the end.
    axes.push_back(axis);
    steps.push_back(step == 0 ? SymInt(1) : step);
  }
  if (axes.empty()) return {first_input(context)};
  OnnxGraph& target = context.target;
  return {
      target.add("Slice", {first_input(context), target.sym_vector(starts), target.sym_vector(ends),
                           int64_vector(axes), target.sym_vector(steps)})};
}

OnnxValues write(const ExportContext& context, const Concat& op) {
  OnnxValues parts;
  for (const Value& part : context.node.inputs) parts.push_back(context.raw_value(part));
  return {context.target.add("Concat", std::move(parts), {{"axis", op.axis}})};
}

/// Pads in a mode that ONNX's Pad can't be relied on for. For each axis, the indices along it are
/// padded now, and the file gathers by them.
OnnxValue gathered_padding(const ExportContext& context, const Pad& op) {
  OnnxValue y = first_input(context);
  for (int axis = 0; axis < context.output().rank(); ++axis) {
    if (op.before[axis] == 0 && op.after[axis] == 0) continue;
    const int64_t extent = context.input(0).dim(axis);
    const int64_t before = op.before[axis];
    const int64_t after = op.after[axis];
    const Value padded =
        pad(iota(context.output().graph(), extent, DType::int64), {before}, {after}, op.mode);
    y = context.target.add("Gather", {y, context.raw_value(padded, "positions")}, {{"axis", axis}});
  }
  return y;
}

OnnxValues write(const ExportContext& context, const Pad& op) {
  // ONNX has no `symmetric`, and runtimes won't reflect more than once.
  bool is_plain = op.mode != PadMode::symmetric && op.mode != PadMode::wrap;
  for (int axis = 0; op.mode == PadMode::reflect && axis < context.output().rank(); ++axis) {
    is_plain &= std::max(op.before[axis], op.after[axis]) < context.input(0).dim(axis);
  }
  if (!is_plain) return {gathered_padding(context, op)};
  SymShape pads = op.before;
  pads.insert(pads.end(), op.after.begin(), op.after.end());
  OnnxValue fill = context.raw_value(context.input(1), "fill");
  if (fill.constant) {
    fill.type.shape.clear();
  } else if (fill) {
    fill = context.target.reshape(fill, {});
  }
  constexpr std::array modes{"constant", "edge", "reflect"};
  return {context.target.add("Pad", {first_input(context), context.target.sym_vector(pads), fill},
                             {{"mode", modes.at(static_cast<size_t>(op.mode))}})};
}

/// If the Copy only broadcasts its input, returns the shape to give the input before an Expand.
std::optional<SymShape> repeated_shape(const Copy& op, Value x) {
  const CopyRegion& region = op.regions.front();
  if (op.regions.size() > 1 || region.target_strides != dense_strides(region.extents)) return {};
  SymShape shape = region.extents;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (region.source_strides[i] == 0) shape[i] = 1;
  }
  const bool reads_all = element_count(shape) == x.size() && region.source_offset == 0 &&
                         broadcast_strides(shape, region.extents) == region.source_strides;
  return reads_all ? std::optional(shape) : std::nullopt;
}

/// Computes the flat positions that one side of a region visits, as a vector.
OnnxValue strided_positions(OnnxGraph& target, const SymShape& extents, SymInt offset,
                            const SymShape& strides) {
  OnnxValue sum = target.sym_scalar(offset);
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const OnnxValue steps =
        target.add("Mul", {target.range(extents[axis]), target.sym_scalar(strides[axis])});
    sum = target.add("Add", {target.add("Unsqueeze", {sum, int64_vector({-1})}), steps});
  }
  return target.reshape(sum, {-1});
}

/// Writes a Copy whose positions have formulas, so that the file has to compute them.
OnnxValue computed_copy(const ExportContext& context, const Copy& op) {
  OnnxGraph& target = context.target;
  OnnxValues parts;
  for (const CopyRegion& region : op.regions) {
    const OnnxValue flat = target.reshape(context.raw_value(context.input(region.input)), {-1});
    parts.push_back(
        target.add("Gather", {flat, strided_positions(target, region.extents, region.source_offset,
                                                      region.source_strides)}));
  }
  const CopyRegion& first = op.regions.front();
  if (parts.size() == 1 && first.target_strides == dense_strides(first.extents)) {
    return target.reshape(parts.front(), op.type.shape);
  }
  OnnxValues places;
  for (const CopyRegion& region : op.regions) {
    places.push_back(
        strided_positions(target, region.extents, region.target_offset, region.target_strides));
  }
  // The regions write each element once, so the scatter leaves nothing of its first operand.
  const OnnxValue all = target.add("Concat", parts, {{"axis", 0}});
  const OnnxValue order = target.add("Concat", places, {{"axis", 0}});
  return target.reshape(target.add("ScatterElements", {all, order, all}), op.type.shape);
}

OnnxValues write(const ExportContext& context, const Iota& op) {
  const OnnxValue numbers = context.target.range(op.count);
  return {op.dtype == DType::int64 ? numbers : context.target.cast(numbers, op.dtype)};
}

OnnxValues write(const ExportContext& context, const Copy& op) {
  const Value x = context.input(op.regions.front().input);
  if (const auto shape = repeated_shape(op, x)) {
    const OnnxValue all =
        context.target.add("Expand", {context.target.reshape(context.raw_value(x), *shape),
                                      context.target.sym_vector(op.regions.front().extents)});
    return {context.target.reshape(all, op.type.shape)};
  }
  const auto is_open = [](Value input) { return input.shape().is_symbolic(); };
  if (sym_attributes_of(op).is_symbolic() || std::ranges::any_of(context.node.inputs, is_open)) {
    return {computed_copy(context, op)};
  }
  // Otherwise it becomes a Gather, whose indices are the same Copy applied to the flat positions.
  OnnxValues parts;
  Values positions;
  int64_t offset = 0;
  for (const Value& input : context.node.inputs) {
    parts.push_back(context.target.reshape(context.raw_value(input), {input.size()}));
    positions.push_back(iota(x.graph(), input.size(), DType::int64) + static_cast<double>(offset));
    offset += input.size();
  }
  const OnnxValue all =
      parts.size() > 1 ? context.target.add("Concat", parts, {{"axis", 0}}) : parts.front();
  const Value sources = copy(positions, {DType::int64, op.type.shape}, op.regions);
  return {context.target.add("Gather", {all, context.raw_value(sources, "positions")})};
}

/// The node's indices as GatherND and ScatterND take them: int64, with a last axis of extent 1.
OnnxValue coordinates(const ExportContext& context) {
  return context.target.add(
      "Unsqueeze",
      {context.target.cast(context.raw_value(context.input(1)), DType::int64), int64_vector({-1})});
}

OnnxValues write(const ExportContext& context, const Gather& op) {
  if (op.batch_axes == 0) {
    return {context.target.add(
        "Gather", {first_input(context), context.raw_value(context.input(1), "indices")},
        {{"axis", op.axis}})};
  }
  if (op.axis != op.batch_axes) unsupported("it gathers along an axis apart from its batch axes");
  return {context.target.add("GatherND", {first_input(context), coordinates(context)},
                             {{"batch_dims", op.batch_axes}})};
}

OnnxValues write(const ExportContext& context, const Scatter& op) {
  constexpr std::array reductions{"none", "add", "mul", "min", "max"};
  return {context.target.add(
      "ScatterND",
      {first_input(context), coordinates(context), context.raw_value(context.input(2))},
      {{"reduction", reductions.at(static_cast<size_t>(op.combine))}})};
}

OnnxValues write(const ExportContext& context, const Reduce& op) {
  constexpr std::array types{"ReduceSum", "ReduceMean", "ReduceProd", "ReduceMin",
                             "ReduceMax", "ArgMin",     "ArgMax"};
  const char* type = types.at(static_cast<size_t>(op.kind));
  const Type& input = context.input(0).type();
  const bool is_narrow =
      !input.is_quantised() && !is_float(input.dtype) && size_of(input.dtype) < 4;
  const OnnxValue x = is_narrow ? context.target.cast(first_input(context), DType::int32)
                                : context.real_value(context.input(0));
  if (op.kind == Reduction::arg_min || op.kind == Reduction::arg_max) {
    return {context.target.add(type, {x},
                               {{"axis", op.axes[0]}, {"select_last_index", op.last_of_ties}})};
  }
  const OnnxValue y = context.target.add(type, {x, int64_vector({op.axes.begin(), op.axes.end()})},
                                         {{"noop_with_empty_axes", op.axes.empty()}});
  return {is_narrow ? context.target.cast(y, context.output().dtype()) : context.to_result_type(y)};
}

OnnxValues write(const ExportContext& context, const Scan& op) {
  if (op.kind != Reduction::sum) unsupported("it takes a running product");
  return {context.target.add("CumSum", {first_input(context), scalar(op.axis, DType::int64)},
                             {{"exclusive", op.exclusive}, {"reverse", op.reverse}})};
}

OnnxValues write(const ExportContext& context, const Softmax& op) {
  OnnxValue x = context.real_value(context.input(0));
  const DType dtype = op.output ? DType::float32 : context.output().dtype();
  if (op.beta != 1) x = context.target.add("Mul", {x, scalar(op.beta, dtype)});
  return {context.to_result_type(context.target.add("Softmax", {x}, {{"axis", op.axis}}))};
}

OnnxValues write(const ExportContext& context, const TopK& op) {
  OnnxValues results = context.target.add(
      "TopK", {context.real_value(context.input(0)), context.target.sym_vector({op.k})},
      {{"largest", op.largest}}, 2);
  if (context.input(0).type().is_quantised()) {
    results[0] = quantise_linear(context.target, results[0], context.input(0).type());
  }
  return results;
}

OnnxValues write(const ExportContext& context, const FFT& op) {
  context.target.need_opset(20);  // From opset 20, DFT takes its axis as an input.
  const Value x = context.input(0);
  const OnnxValue rows =
      context.target.reshape(first_input(context), {x.size() / x.dim(-2) / 2, x.dim(-2), 2});
  const OnnxValue y = context.target.add("DFT", {rows, OnnxValue(), scalar(1, DType::int64)},
                                         {{"inverse", op.inverse}});
  return {context.target.reshape(y, x.shape())};
}

/// Calls the overload of `write` for whichever of `Ops` the op is.
template <class... Ops>
OnnxValues write_one_of(const ExportContext& context, const Op& op) {
  OnnxValues results;
  const bool is_known = ((typeid(op) == typeid(Ops) &&
                          (results = write(context, static_cast<const Ops&>(op)), true)) ||
                         ...);
  if (!is_known) unsupported("it uses {}", op.name());
  return results;
}

OnnxValues write_node(const ExportContext& context) {
  if (context.node.as<ops::CallOut>() != nullptr) {
    unsupported("it uses a custom operator that a callback computes");
  }
  if (const auto* in_onnx_layout = context.node.as<InOnnxLayout>()) {
    return write_one_of<Conv, ConvTranspose, Pool, Recurrent>(context, *in_onnx_layout->op);
  }
  return write_one_of<Map, MatMul, HeldWeights, RoundTo8Bits, Reshape, Transpose, Slice, Concat,
                      Pad, Copy, Gather, Scatter, Reduce, Scan, Softmax, Resize, TopK, FFT, Iota>(
      context, *context.node.op);
}

/// The graph's inputs or outputs. ONNX can't give one a scale, so a quantised one becomes float32.
OnnxValues ports_of(const Values& values, const std::vector<TensorInfo>& infos,
                    UniqueNames& names) {
  OnnxValues ports;
  for (size_t i = 0; i < values.size(); ++i) {
    const Type& type = values[i].type();
    const std::string& name = infos.at(i).name;
    ports.push_back({names.take(name.empty() ? "unnamed" : name),
                     {type.is_quantised() ? DType::float32 : type.dtype, type.shape}});
  }
  return ports;
}

}  // namespace

OnnxGraph write_graph(const Graph& graph, const Interface& interface, ShapeTrace& trace) {
  OnnxGraph target;
  OnnxValues written(graph.value_count());
  target.inputs = ports_of(graph.inputs(), interface.inputs, target.names);
  target.outputs = ports_of(graph.outputs, interface.outputs, target.names);
  for (size_t i = 0; i < target.inputs.size(); ++i) {
    const Value input = graph.inputs()[i];
    written[input.id()] = input.type().is_quantised()
                              ? quantise_linear(target, target.inputs[i], input.type())
                              : target.inputs[i];
  }

  const Uses uses(graph);
  for (const Node* node : uses.live_nodes()) {
    if (node->as<ShapeTensor>() != nullptr) continue;  // Each of its readers writes it.
    const std::string_view layer = node->origins.empty() ? "" : node->origins.front();
    target.layer = layer;
    trace.current_layer = [layer] { return layer; };
    try {
      const OnnxValues results = write_node({target, *node, written});
      for (size_t i = 0; i < results.size(); ++i) written[node->outputs[i].id()] = results[i];
    } catch (const Error& error) {
      fail(error.kind(), "layer '{}' can't be exported to ONNX: {}", target.layer, error.what());
    }
  }

  target.layer.clear();
  trace.current_layer = nullptr;
  for (size_t i = 0; i < target.outputs.size(); ++i) {
    const OnnxValue result =
        ExportContext{target, Node(), written}.real_value(graph.outputs[i], "constant");
    const std::string& name = target.outputs[i].name;
    target.nodes.push_back({"", "Identity", {result}, {}, {name}, name});
  }
  return target;
}

}  // namespace falconet::onnx::writer
