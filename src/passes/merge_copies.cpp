// Merges chains of data movement, so that each element moves once.

#include <algorithm>

#include "passes/compose_regions.hpp"
#include "passes/match.hpp"
#include "passes/rules.hpp"

namespace falconet::passes {
namespace {

using ops::CopyRegion;

constexpr size_t max_regions = 64;
constexpr int max_merges = 32;

/// Whether only Copies read the value, directly or through at most `views_left` plain views. If so,
/// the Copy that computes it is unused once all of those have merged with it.
bool is_only_copied(Value value, const Uses& uses, int views_left = 4) {
  if (uses.is_output(value) || uses.readers(value).size() > max_regions) return false;
  return std::ranges::all_of(uses.readers(value), [&](const Node* reader) {
    if (!is_plain_view(*reader)) return reader->as<ops::Copy>() != nullptr;
    return views_left > 0 && is_only_copied(reader->outputs.front(), uses, views_left - 1);
  });
}

/// The Copy that is being put together. Its regions read `inputs`, none of which is a plain view.
struct MergedCopy {
  Values inputs;
  std::vector<CopyRegion> regions;

  void add(CopyRegion region, Value input) {
    input = behind_views(input);
    region.input = static_cast<int>(std::ranges::find(inputs, input) - inputs.begin());
    if (region.input == std::ssize(inputs)) inputs.push_back(input);
    regions.push_back(std::move(region));
  }

  /// The same regions, but reading straight from the inputs of the Copy that computes `between`.
  /// Nothing if strides can't express that.
  std::optional<MergedCopy> without(Value between) const {
    const ops::Copy& producer = *made_by<ops::Copy>(between);
    if (producer.regions.size() > max_regions) return {};
    MergedCopy merged;
    for (const CopyRegion& region : regions) {
      if (inputs[region.input] != between) {
        merged.add(region, inputs[region.input]);
      } else if (const auto pieces = compose_regions(producer, region)) {
        for (const CopyRegion& piece : *pieces) merged.add(piece, input_of(between, piece.input));
      } else {
        return {};
      }
    }
    if (merged.regions.size() > max_regions) return {};
    return merged;
  }

  /// Whether it gives its one input as it is.
  bool is_identity(SymInt size) const {
    return inputs.size() == 1 && inputs[0].size() == size &&
           std::ranges::all_of(regions, [](const CopyRegion& region) {
             return region.source_offset == region.target_offset &&
                    region.source_strides == region.target_strides;
           });
  }
};

}  // namespace

/// Pattern: `Copy(Copy(x), ...)`, perhaps with reshapes between. It becomes one Copy, or a view if
/// no element moves in the end.
///
/// It is valid whenever strided regions can express the composition. It is done only if the inner
/// Copy then has no readers left.
Match merge_copies(const Node& node, const Uses& uses) {
  const auto* copy = node.as<ops::Copy>();
  Values refused;
  const auto may_merge = [&](Value input) {
    input = behind_views(input);
    return made_by<ops::Copy>(input) && std::ranges::count(refused, input) == 0 &&
           is_only_copied(input, uses);
  };
  if (!copy || copy->regions.size() > max_regions) return {};
  if (std::ranges::none_of(node.inputs, may_merge)) return {};

  MergedCopy movement;
  for (const CopyRegion& region : copy->regions) movement.add(region, node.inputs[region.input]);
  bool has_merged = false;
  for (int merges = 0; merges < max_merges; ++merges) {
    const auto between = std::ranges::find_if(movement.inputs, may_merge);
    if (between == movement.inputs.end()) break;
    if (auto merged = movement.without(*between)) {
      movement = std::move(*merged);
      has_merged = true;
    } else {
      refused.push_back(*between);
    }
  }
  if (!has_merged) return {};

  // A reader that reinterprets the bytes as wider elements needs them aligned, as a Copy's result
  // is. So the Copy stays for such a reader, even if it moves nothing.
  const bool is_bitcast = std::ranges::any_of(
      uses.readers(node.outputs.front()),
      [](const Node* reader) { return reader->op->is_view() && !is_plain_view(*reader); });
  if (movement.is_identity(copy->type.size()) && !is_bitcast) {
    return Replacement{movement.inputs,
                       [copy](const Values& in) { return ops::view(in[0], copy->type); }};
  }
  auto merged = std::make_shared<ops::Copy>();
  merged->type = copy->type;
  merged->regions = std::move(movement.regions);
  return Replacement{movement.inputs,
                     [merged](const Values& in) { return in[0].graph().add(merged, in).front(); }};
}

}  // namespace falconet::passes
