#include "decoder/spare_rows.hpp"

#include <algorithm>
#include <cstring>

#include "runtime/model.hpp"

namespace falconet::decoder {
namespace {

/// How spare rows would affect a tensor.
enum class Padded : std::uint8_t { not_at_all, cache, present_cache, mask, mask_sum, mask_shape };

/// What GroupQueryAttention must be given at each of its inputs.
Padded expected_by_attention(size_t input) {
  switch (input) {
    case 3:
    case 4: return Padded::cache;
    case 5: return Padded::mask_sum;
    case 6: return Padded::mask_shape;
    default: return Padded::not_at_all;
  }
}

/// The effect on the result of another operator, whose first input alone is affected. It gives
/// nothing unless the operator is one of those with which exporters find the two lengths.
std::optional<Padded> effect_through(std::string_view kind, Padded input) {
  const auto is_among = [&](std::initializer_list<std::string_view> kinds) {
    return std::ranges::count(kinds, kind) > 0;
  };
  if (input == Padded::mask && kind == "Cast") return input;
  if (input == Padded::mask && kind == "ReduceSum") return Padded::mask_sum;
  if (input == Padded::mask && kind == "Shape") return Padded::mask_shape;
  if (input == Padded::mask_sum && is_among({"Cast", "Sub", "Squeeze", "Reshape"})) return input;
  if (input == Padded::mask_shape && is_among({"Cast", "Gather", "Squeeze"})) return input;
  return std::nullopt;
}

}  // namespace

bool takes_spare_rows(const Model& model, const Roles& roles) {
  const ImportedModel& source = model.impl()->source;
  const Region& region = *source.main;
  if (roles.ties.empty() || !source.states.empty()) return false;
  std::map<Slot, Padded> effects;
  for (size_t i = 0; i < region.inputs.size(); ++i) {
    const TensorInfo& info = model.inputs()[i];
    const Role role = roles.inputs.at(info.name);
    if (role != Role::cache && role != Role::mask) continue;
    const bool is_cache = role == Role::cache;
    if (!info.shape || info.shape->size() != (is_cache ? 4 : 2) ||
        (*info.shape)[is_cache ? 2 : 1] >= 0 || (!is_cache && is_float(info.dtype))) {
      return false;
    }
    effects[region.inputs[i]] = is_cache ? Padded::cache : Padded::mask;
  }
  const auto effect_on = [&](Slot slot) {
    return effects.contains(slot) ? effects.at(slot) : Padded::not_at_all;
  };
  const auto is_affected = [&](Slot slot) { return effects.contains(slot); };
  for (const Operator& op : region.operators) {
    if (std::ranges::none_of(op.inputs, is_affected)) continue;
    if (op.kind.ends_with("GroupQueryAttention")) {
      if (op.inputs.size() < 7 || op.outputs.size() != 3) return false;
      for (size_t i = 0; i < op.inputs.size(); ++i) {
        if (effect_on(op.inputs[i]) != expected_by_attention(i)) return false;
      }
      effects[op.outputs[1]] = effects[op.outputs[2]] = Padded::present_cache;
      effects.erase(no_slot);
      continue;
    }
    const std::optional<Padded> effect = effect_through(op.kind, effect_on(op.inputs[0]));
    if (!effect || std::any_of(op.inputs.begin() + 1, op.inputs.end(), is_affected)) return false;
    for (const Slot output : op.outputs) effects[output] = *effect;
  }
  return std::ranges::all_of(roles.ties, [&](const auto& tie) {
    return effect_on(region.outputs[model.output_index(tie.second)]) == Padded::present_cache;
  });
}

int64_t rows_with_room_for(int64_t tokens, int64_t context_length) {
  // Growing by a share of the length keeps the copying to a constant time for each token.
  constexpr int64_t multiple = 128;
  const int64_t rows = round_up(tokens + std::max(tokens / 4, multiple), multiple);
  return context_length > 0 ? std::max(std::min(rows, context_length), tokens) : rows;
}

void lengthen_caches(Session& session, int64_t rows) {
  for (const std::string& name : session.state_names()) {
    const Tensor old = session.get_state(name);
    Shape shape = old.shape();
    shape[2] = rows;
    Tensor longer(old.dtype(), shape);
    const auto heads = static_cast<size_t>(shape[0] * shape[1]);
    for (size_t head = 0; head < heads && old.byte_size() > 0; ++head) {
      std::memcpy(static_cast<std::byte*>(longer.data()) + head * (longer.byte_size() / heads),
                  static_cast<const std::byte*>(old.data()) + head * (old.byte_size() / heads),
                  old.byte_size() / heads);
    }
    session.set_state(name, longer);
  }
}

}  // namespace falconet::decoder
