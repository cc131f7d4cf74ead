#include "decoder/cache_layout.hpp"

#include <algorithm>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "runtime/model.hpp"

namespace falconet::decoder {
namespace {

/// The open axis that counts tokens, or -1 if there is none. Most caches are [batch, heads, tokens,
/// head size].
int open_token_axis(const Shape& shape) {
  const int rank = static_cast<int>(shape.size());
  if (rank >= 3 && shape[rank - 2] < 0) return rank - 2;
  for (int axis = 1; axis < rank; ++axis) {
    if (shape[axis] < 0) return axis;
  }
  return -1;
}

/// The tokens that a key cache of fixed size holds. ONNX puts them after the heads, and
/// litert-torch before or after. No model has more heads than room for tokens.
int64_t capacity_of(const Shape& keys) {
  const size_t rank = keys.size();
  return rank == 3 ? keys[1] : std::max(keys[rank - 3], keys[rank - 2]);
}

/// The shapes of the model's inputs for the first token of a history, with that size of head.
std::vector<Shape> first_shapes(const Model& model, const CacheLayout& layout, int64_t head_size) {
  std::vector<Shape> shapes;
  for (const TensorInfo& info : model.inputs()) {
    const auto cache = layout.shapes.find(info.name);
    const bool is_cache = cache != layout.shapes.end();
    Shape& shape = shapes.emplace_back(is_cache ? cache->second : info.shape.value_or(Shape{1, 1}));
    std::ranges::replace(shape, -1, is_cache ? head_size : 1);
  }
  return shapes;
}

/// onnxruntime-genai's builder states the head size only in its settings. Without those, the one
/// size is found that the model's operators accept. A wrong size is refused by the first layer, so
/// it costs little.
int64_t find_head_size(const Model& model, const CacheLayout& layout) {
  constexpr int64_t largest = 512;
  for (int64_t size = 8; size <= largest; size += 8) {
    try {
      if (model.summary(first_shapes(model, layout, size)).multiply_adds) return size;
      break;  // The shapes depend on the data, so nothing was checked.
    } catch (const Error& error) {
      const Error::Kind kind = error.kind();
      if (kind != Error::Kind::invalid_model && kind != Error::Kind::invalid_argument) throw;
    }
  }
  fail(Error::Kind::invalid_argument,
       "the model leaves the head size of its caches open; pass `settings`, the folder that holds "
       "its genai_config.json");
}

/// Fills in a cache's open dimensions, apart from a head size that the settings lack.
void close_dimensions(const TensorInfo& info, const Settings& settings, Shape& shape) {
  const size_t rank = shape.size();
  if (shape.back() < 0 && settings.head_size > 0) shape.back() = settings.head_size;
  if (rank >= 4 && shape[rank - 3] < 0) {
    if (settings.kv_heads == 0) {
      fail(Error::Kind::invalid_argument,
           "the cache '{}' leaves its number of heads open; pass `settings`, the folder that holds "
           "the model's genai_config.json, or export the model with that dimension fixed",
           info.name);
    }
    shape[rank - 3] = settings.kv_heads;
  }
  std::replace(shape.begin(), shape.end() - 1, -1, 1);
}

/// A mask of fixed size has a column for each token that the caches have room for.
int64_t fixed_mask_width(const Model& model, const Roles& roles) {
  for (const TensorInfo& info : model.inputs()) {
    if (roles.inputs.at(info.name) != Role::mask || !info.shape || info.shape->empty()) continue;
    return std::max<int64_t>(info.shape->back(), 0);
  }
  return 0;
}

bool has_quantised_weights(const Region& region) {
  const auto is_quantised = [](const SlotInfo& slot) {
    return slot.constant && slot.type.shape.size() >= 2 &&
           (slot.constant->compact_form() || is_8_bit(slot.type.dtype));
  };
  const auto has_them_within = [](const Operator& op) {
    if (const auto* call = std::get_if<Call>(&op.action)) return has_quantised_weights(*call->body);
    const auto* branch = std::get_if<If>(&op.action);
    return branch != nullptr && has_quantised_weights(*branch->then_body);
  };
  return std::ranges::any_of(region.slots, is_quantised) ||
         std::ranges::any_of(region.operators, has_them_within);
}

}  // namespace

CacheLayout find_cache_layout(const Model& model, const Roles& roles, const Settings& settings,
                              int64_t context_length) {
  const ImportedModel& source = model.impl()->source;
  const bool scatters = source.operator_counts.contains("TensorScatter");
  CacheLayout layout{.capacity = fixed_mask_width(model, roles),
                     .can_rewind = source.states.empty()};
  for (const auto& [name, output] : roles.ties) {
    const TensorInfo& info = model.inputs()[model.input_index(name)];
    if (!info.shape || info.shape->size() < 3) {
      unsupported("the cache '{}' must declare a shape with at least 3 axes", name);
    }
    Shape& shape = layout.shapes[name] = *info.shape;
    const int axis = open_token_axis(shape);
    if (axis >= 0 && scatters && context_length == 0) {
      fail(Error::Kind::invalid_argument,
           "the cache '{}' doesn't grow, and the model leaves its size open; pass `context_length`",
           name);
    }
    if (axis >= 0) shape[axis] = scatters ? context_length : 0;
    close_dimensions(info, settings, shape);
    if (axis >= 0 && !scatters) {
      layout.grows = true;
    } else if (names_keys(name) || (scatters && !names_values(name))) {
      const int64_t capacity = axis >= 0 ? context_length : capacity_of(shape);
      if (layout.capacity == 0 || capacity < layout.capacity) layout.capacity = capacity;
    } else if (!names_values(name)) {
      layout.can_rewind = false;
    }
  }
  const auto is_open = [](const auto& cache) { return cache.second.back() < 0; };
  if (std::ranges::any_of(layout.shapes, is_open)) {
    const int64_t head_size = find_head_size(model, layout);
    for (auto& [name, shape] : layout.shapes) std::ranges::replace(shape, -1, head_size);
  }
  return layout;
}

std::map<std::string, std::string> ties_to_narrow(const Model& model, const Roles& roles,
                                                  const DecoderOptions& options) {
  const std::string& asked = options.cache_dtype;
  if (asked != "auto" && asked != "float16" && asked != "float32") {
    fail(Error::Kind::invalid_argument,
         "`cache_dtype` is '{}', but must be \"auto\", \"float16\" or \"float32\"", asked);
  }
  const bool narrows = asked == "float16" || (asked == "auto" && options.session.fast_math &&
                                              has_quantised_weights(*model.impl()->source.main));
  std::map<std::string, std::string> ties;
  for (const auto& [name, output] : roles.ties) {
    const TensorInfo& info = model.inputs()[model.input_index(name)];
    // Rounding errors would build up in a recurrent state.
    const bool is_kv =
        names_keys(name) || names_values(name) || (info.shape && open_token_axis(*info.shape) >= 0);
    if (narrows && is_kv && info.dtype == DType::float32) {
      ties[name] = output;
    } else if (is_kv && asked != "auto" && name_of(info.dtype) != asked) {
      unsupported("the cache '{}' is {} in the file, and can't become {}; leave `cache_dtype` out",
                  name, info.dtype, asked);
    }
  }
  return ties;
}

}  // namespace falconet::decoder
