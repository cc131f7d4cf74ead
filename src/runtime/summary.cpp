// Model::summary: the counts of a model's operators, parameters and multiply-adds.

#include <algorithm>

#include "ir/uses.hpp"
#include "ops/linear/contraction.hpp"
#include "runtime/api_call.hpp"
#include "runtime/model.hpp"
#include "runtime/ports.hpp"
#include "runtime/whole_stage.hpp"

namespace falconet {
namespace {

std::optional<int64_t> count_multiply_adds(const ImportedModel& source,
                                           std::span<const Shape> shapes) {
  std::vector<SymShape> all(shapes.begin(), shapes.end());
  for (size_t i = all.size(); i < source.inputs.size(); ++i) {
    if (!source.inputs[i].info.shape) return std::nullopt;
    all.emplace_back(default_shape(source.inputs[i].info));
  }
  const std::optional<Stage> stage = whole_stage(source, *source.main, all);
  if (!stage) return std::nullopt;
  const Uses uses(*stage->graph);
  int64_t count = 0;
  for (const Node* node : uses.live_nodes()) count = checked_add(count, ops::multiply_adds(*node));
  return count;
}

}  // namespace

ModelSummary Model::summary(std::span<const Shape> shapes) const {
  if (!shapes.empty()) check_input_count(inputs(), shapes.size());
  const CallContext context(impl_->budget);
  const ImportedModel& source = impl_->source;
  for (size_t i = 0; i < shapes.size(); ++i) {
    check_input_shape(inputs()[i], shapes[i], source);
  }
  ModelSummary summary{source.format, source.operator_counts, source.parameters};
  summary.unsupported = source.unsupported;
  if (!impl_->refusal.empty()) return summary;
  try {
    summary.multiply_adds = with_memory_errors([&] { return count_multiply_adds(source, shapes); });
  } catch (const Error&) {
    // Extents of 1 are only a guess, and an image of one pixel suits few networks.
    if (!shapes.empty() || (!source.resizable && std::ranges::all_of(inputs(), is_fixed))) throw;
  }
  return summary;
}

}  // namespace falconet
