// Lowers the ops that choose rows by indices: Gather, Scatter and Overwrite.

#include "ops/movement/indexing.hpp"

#include "backends/gpu/lowering/compact.hpp"
#include "backends/gpu/lowering/copy_units.hpp"
#include "backends/gpu/lowering/epilogue.hpp"
#include "backends/gpu/lowering/in_place.hpp"
#include "backends/gpu/lowering/supported_ops.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace falconet::gpu {
namespace {

/// Starts a dispatch of `file` that reads the node's indices through indices.cl.
Dispatch start_indexing(std::string name, std::string_view file, const Node& node, int axis) {
  Dispatch dispatch(std::move(name), {"indices", file}, node.origins);
  dispatch.read("indices", node.inputs[1]);
  dispatch.define("INT64_INDICES", node.inputs[1].dtype() == DType::int64);
  dispatch.set("extent", node.inputs[0].dim(axis));
  return dispatch;
}

void report_bad_indices(Dispatch& dispatch, DispatchBuilder& builder) {
  dispatch.define("REPORTS_BAD_INDICES", 1);
  dispatch.add({"status", DType::int32, builder.status(), nullptr, true});
}

/// Adds the passes of scatter.cl for a Scatter or an Overwrite.
class ScatterPasses {
 public:
  ScatterPasses(const Node& node, DispatchBuilder& builder)
      : node_(node),
        builder_(builder),
        units_(node.inputs[0].dtype()),
        picks_(node.inputs[1].size()),
        row_(node.inputs[0].dim(1) * units_.count) {}

  void save_old_rows() {
    Dispatch save = start("save old rows", "SAVES");
    save.add({"x", units_.dtype, node_.inputs[0]});
    save.define("SIZE_BITS", 8 * sizeof(size_t));
    const Value journal = node_.outputs[1];
    add(std::move(save), journal, units_.dtype, journal.size() / size_of(units_.dtype));
  }

  /// Writes the updates over the result, which must already hold x. `combination` is a kernel's
  /// expression in `old` and `update`, or is empty if an update replaces its row.
  void write_rows(std::string_view combination) {
    const Value owners = builder_.context.graph.temporary({DType::int32, {node_.inputs[0].dim(0)}});
    Dispatch release = start("release rows", "RELEASES");
    report_bad_indices(release, builder_);
    add(std::move(release), owners, DType::int32, picks_);
    Dispatch claim = start("claim rows", "CLAIMS");
    claim.waits = true;
    add(std::move(claim), owners, DType::int32, picks_);

    Dispatch write = start(std::string(node_.op->name()), "WRITES");
    write.read("owners", owners);
    if (combination.empty()) {
      write.add({"updates", units_.dtype, node_.inputs[2]});
    } else {
      write.read("updates", node_.inputs[2]);
      write.define("COMBINE(old, update)", combination);
      write.define("INTEGERS", !is_float(node_.inputs[0].dtype()));
    }
    add(std::move(write), node_.outputs[0], units_.dtype, picks_ * row_);
  }

 private:
  Dispatch start(std::string name, std::string_view macro) const {
    Dispatch dispatch = start_indexing(std::move(name), "scatter", node_, 0);
    dispatch.define(macro, 1);
    dispatch.set("picks", picks_);
    dispatch.set_divisor("row", row_);
    return dispatch;
  }

  void add(Dispatch dispatch, Value result, DType dtype, int64_t count) {
    dispatch.set("count", count);
    builder_.add_raw(std::move(dispatch), result, dtype, builder_.one_thread_per_item(count));
  }

  const Node& node_;
  DispatchBuilder& builder_;
  CopyUnits units_;
  int64_t picks_;
  int64_t row_;
};

std::string_view combination_of(ops::Combine combine, DType dtype) {
  const bool floats = is_float(dtype);
  switch (combine) {
    case ops::Combine::add: return floats ? "(old + update)" : "int_add(old, update)";
    case ops::Combine::mul: return floats ? "(old * update)" : "int_mul(old, update)";
    case ops::Combine::min: return floats ? "float_min(old, update)" : "min(old, update)";
    case ops::Combine::max: return floats ? "float_max(old, update)" : "max(old, update)";
    default: return "";
  }
}

}  // namespace

Refusal refuse_gather(const Node& node, const driver::Limits& limits) {
  // Such a lookup lies amid int64 arithmetic on the host, as a decoder's check of its lengths does.
  // Taking it would add a trip to the device and back.
  const Node* source = node.inputs[1].producer();
  while (source != nullptr && source->op->is_view()) source = source->inputs[0].producer();
  if (node.inputs[0].dtype() == DType::int64 && source != nullptr && source->as<ops::Map>() &&
      refuse_map(*source, limits)) {
    return "it is part of int64 arithmetic";
  }
  return std::nullopt;
}

void lower_gather(const Node& node, DispatchBuilder& builder) {
  const auto& op = *node.as<ops::Gather>();
  const Type& x = node.inputs[0].type();
  const CopyUnits units(x.dtype);
  const int64_t count = node.outputs[0].size() * units.count;
  Dispatch dispatch = start_indexing("gather", "gather", node, op.axis);
  if (const auto matrix = compact_weights_of(node, builder.limits)) {
    describe_compact_weights(dispatch, *matrix, builder);
  } else {
    dispatch.add({"x", units.dtype, node.inputs[0]});
  }
  report_bad_indices(dispatch, builder);
  dispatch.set("count", count);
  dispatch.set_divisor("outer", element_count(x.shape, op.batch_axes, op.axis));
  dispatch.set_divisor("row", element_count(x.shape, op.axis + 1, x.rank()) * units.count);
  dispatch.set_divisor("picks", node.inputs[1].size() / element_count(x.shape, 0, op.batch_axes));
  builder.add_raw(std::move(dispatch), node.outputs[0], units.dtype,
                  builder.one_thread_per_item(ceil_div(count, 4)));
}

Refusal refuse_scatter(const Node& node, const driver::Limits& limits) {
  const Type& x = node.inputs[0].type();
  if (x.shape[0] * sizeof(int32_t) > limits.buffer_size) return "it has too many rows";
  const auto* scatter = node.as<ops::Scatter>();
  if (scatter == nullptr || scatter->combine == ops::Combine::replace) return std::nullopt;
  if ((x.dtype != DType::float32 && x.dtype != DType::int32) || x.is_quantised())
    return text("it can't combine updates of {}", x.dtype);
  // To keep their order, a thread looks through all the indices for those of its row.
  constexpr int64_t most_combined = 1024;
  if (node.inputs[1].size() > most_combined) return "it has too many updates to combine";
  return std::nullopt;
}

void lower_scatter(const Node& node, DispatchBuilder& builder) {
  const Value x = node.inputs[0];
  const size_t size = x.type().byte_size();
  const DType unit = size % 4 == 0 ? DType::int32 : CopyUnits(x.dtype()).dtype;
  const LaneCopy whole{.size = size, .from = {size, size}, .to = {size, size}};
  builder.add_raw(lane_copy(whole, unit, x, node.origins), node.outputs[0], unit,
                  builder.one_thread_per_item(static_cast<int64_t>(size / size_of(unit))));
  ScatterPasses(node, builder)
      .write_rows(combination_of(node.as<ops::Scatter>()->combine, x.dtype()));
}

void lower_overwrite(const Node& node, DispatchBuilder& builder) {
  ScatterPasses passes(node, builder);
  passes.save_old_rows();
  passes.write_rows("");
}

}  // namespace falconet::gpu
