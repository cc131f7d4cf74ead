// Implements custom.h over custom.hpp.

#include <array>
#include <vector>

#include "api/c_builder.hpp"
#include "falconet/custom.h"
#include "platform/paths.hpp"

struct falconet_layer {
  const falconet::CustomLayer& layer;
};

namespace falconet {
namespace {

static_assert(FALCONET_MAX_RANK == max_rank);

constexpr falconet_tensor absent_tensor{.rank = -1};

/// The caller's contract keeps it from writing to an input.
falconet_tensor c_view_or_absent(const Tensor& tensor) {
  return tensor ? c_view_of(const_cast<Tensor&>(tensor)) : absent_tensor;
}

std::vector<Symbol> compose_in_c(falconet_composition composition, void* context, Builder& builder,
                                 const std::vector<Symbol>& inputs, const CustomLayer& layer) {
  falconet_builder wrapped{std::move(builder)};
  std::vector<falconet_symbol> operands;
  for (const Symbol input : inputs) operands.push_back(wrapped.number(input));
  std::vector<falconet_symbol> outputs(layer.output_count);
  const falconet_layer handle{layer};
  call_c([&] {
    return composition(context, &handle, &wrapped, operands.data(), operands.size(), outputs.data(),
                       outputs.size());
  });
  std::vector<Symbol> results;
  for (const falconet_symbol output : outputs) results.push_back(wrapped.symbol(output));
  return results;
}

std::vector<TensorSpec> shapes_in_c(const falconet_callback& callback,
                                    const std::vector<std::optional<TensorSpec>>& inputs,
                                    const CustomLayer& layer) {
  std::vector<falconet_tensor> operands;
  for (const std::optional<TensorSpec>& input : inputs) {
    falconet_tensor& operand = operands.emplace_back(absent_tensor);
    if (!input) continue;
    operand = c_view_or_absent(input->contents);
    operand.dtype = static_cast<int>(input->dtype);
    operand.rank = static_cast<int>(input->shape.size());
    operand.shape = input->shape.data();
  }
  std::vector outputs(layer.output_count, falconet_tensor_spec{.dtype = -1, .rank = -1});
  const falconet_layer handle{layer};
  call_c([&] {
    return callback.shapes(callback.context, &handle, operands.data(), operands.size(),
                           outputs.data(), outputs.size());
  });
  std::vector<TensorSpec> results;
  for (const auto& [dtype, rank, shape] : outputs) {
    const auto extents = checked_shape({dtype, rank, shape}, text("result {}", results.size()));
    results.push_back({static_cast<DType>(dtype), {extents.begin(), extents.end()}});
  }
  return results;
}

void compute_in_c(const falconet_callback& callback, std::span<const Tensor> inputs,
                  std::span<Tensor> outputs, const CustomLayer& layer) {
  // A prepared run allocates nothing, unless a layer has more tensors than these.
  std::array<falconet_tensor, 32> few;
  const size_t count = inputs.size() + outputs.size();
  std::vector<falconet_tensor> many(count > few.size() ? count : 0);
  const std::span<falconet_tensor> views = many.empty() ? std::span<falconet_tensor>(few) : many;
  falconet_tensor* const results =
      std::ranges::transform(inputs, views.data(), c_view_or_absent).out;
  std::ranges::transform(outputs, results, c_view_or_absent);
  const falconet_layer handle{layer};
  call_c([&] {
    return callback.compute(callback.context, &handle, views.data(), inputs.size(), results,
                            outputs.size());
  });
}

Callback callback_of(const falconet_callback& given) {
  Callback callback;
  if (given.shapes != nullptr) callback.shapes = std::bind_front(shapes_in_c, given);
  if (given.compute != nullptr) callback.compute = std::bind_front(compute_in_c, given);
  for (size_t i = 0; i < given.shape_input_count; ++i) {
    callback.shape_inputs.push_back(not_null(given.shape_inputs, "shape_inputs")[i]);
  }
  return callback;
}

/// Calls `read` with the layer's attributes, if they include `name`.
template <class T, class Read>
falconet_status read_attribute(const falconet_layer* layer, const char* name, T* value,
                               const Read& read) {
  return status_of([&] {
    const AttributeMap& attributes = not_null(layer, "layer")->layer.attributes;
    not_null(value, "value");
    if (attributes.contains(not_null(name, "name"))) read(attributes);
  });
}

template <class T, class Read>
falconet_status copy_numbers(const falconet_layer* layer, const char* name, T* values,
                             size_t capacity, size_t* count, Read read) {
  return status_of([&] {
    const auto numbers = (not_null(layer, "layer")->layer.attributes.*read)(not_null(name, "name"));
    *not_null(count, "count") = numbers.size();
    if (capacity > 0) {
      std::copy_n(numbers.begin(), std::min(capacity, numbers.size()), not_null(values, "values"));
    }
  });
}

}  // namespace
}  // namespace falconet

using falconet::AttributeMap;
using falconet::not_null;
using falconet::status_of;

falconet_status falconet_register_composition(const char* name, falconet_composition composition,
                                              void* context) {
  return status_of([&] {
    falconet::register_composition(
        not_null(name, "name"),
        std::bind_front(falconet::compose_in_c, not_null(composition, "composition"), context));
  });
}

falconet_status falconet_register_callback(const char* name, const falconet_callback* callback) {
  return status_of([&] {
    const falconet_callback given = falconet::read_options(not_null(callback, "callback"));
    falconet::register_callback(not_null(name, "name"), falconet::callback_of(given));
  });
}

falconet_status falconet_unregister_operator(const char* name) {
  return status_of([&] { falconet::unregister_operator(not_null(name, "name")); });
}

falconet_status falconet_load_operators(const char* path) {
  return status_of([&] { falconet::load_operators(path_from_utf8(not_null(path, "path"))); });
}

falconet_status falconet_fail(const char* message) {
  return falconet::failure(FALCONET_INVALID_ARGUMENT, message != nullptr ? message : "");
}

const char* falconet_layer_name(const falconet_layer* layer) {
  return layer != nullptr ? layer->layer.name.c_str() : nullptr;
}

const void* falconet_layer_custom_options(const falconet_layer* layer, size_t* size) {
  if (size != nullptr) *size = layer != nullptr ? layer->layer.custom_options.size() : 0;
  return layer != nullptr ? layer->layer.custom_options.data() : nullptr;
}

falconet_status falconet_layer_integer(const falconet_layer* layer, const char* name,
                                       int64_t* value) {
  return falconet::read_attribute(layer, name, value,
                                  [&](const AttributeMap& all) { *value = all.integer(name); });
}

falconet_status falconet_layer_real(const falconet_layer* layer, const char* name, double* value) {
  return falconet::read_attribute(layer, name, value,
                                  [&](const AttributeMap& all) { *value = all.real(name); });
}

falconet_status falconet_layer_string(const falconet_layer* layer, const char* name, size_t index,
                                      const char** value) {
  return falconet::read_attribute(layer, name, value, [&](const AttributeMap& all) {
    const std::span strings = all.strings(name);
    if (index < strings.size()) *value = strings[index].c_str();
  });
}

falconet_status falconet_layer_tensor(const falconet_layer* layer, const char* name,
                                      falconet_tensor* value) {
  return falconet::read_attribute(layer, name, value, [&](const AttributeMap& all) {
    *value = falconet::c_view_or_absent(all.tensor(name));
  });
}

falconet_status falconet_layer_integers(const falconet_layer* layer, const char* name,
                                        int64_t* values, size_t capacity, size_t* count) {
  return falconet::copy_numbers(layer, name, values, capacity, count, &AttributeMap::integers);
}

falconet_status falconet_layer_reals(const falconet_layer* layer, const char* name, double* values,
                                     size_t capacity, size_t* count) {
  return falconet::copy_numbers(layer, name, values, capacity, count, &AttributeMap::reals);
}
