#include "formats/onnx/attribute_map.hpp"

namespace falconet::onnx {
namespace {

template <class T>
AttributeValue item_or_list(std::vector<T> items, bool is_list) {
  if (items.size() == 1 && !is_list) return std::move(items.front());
  return items;
}

AttributeValue public_value(const Attribute& attribute) {
  if (attribute.graph) {
    unsupported("the attribute '{}' is a graph, which a custom operator can't take",
                attribute.name);
  }
  if (attribute.tensor) {
    const Type& type = attribute.tensor->type;
    return Tensor::view(attribute.tensor->contents->bytes().data(), type.dtype, type.shape).clone();
  }
  if (!attribute.strings.empty()) return item_or_list(attribute.strings, attribute.is_list);
  if (attribute.reals.empty()) return item_or_list(attribute.integers, attribute.is_list);
  return item_or_list(std::vector<double>(attribute.reals.begin(), attribute.reals.end()),
                      attribute.is_list);
}

}  // namespace

AttributeMap to_attribute_map(const std::vector<Attribute>& attributes) {
  AttributeMap map;
  for (const Attribute& attribute : attributes)
    map.emplace(attribute.name, public_value(attribute));
  return map;
}

std::vector<Attribute> from_attribute_map(const AttributeMap& attributes) {
  std::vector<Attribute> list;
  for (const auto& [name, value] : attributes) {
    Attribute& attribute = list.emplace_back(Attribute{.name = name, .integers_are_reals = true});
    if (const auto* tensor = std::get_if<Tensor>(&value)) {
      attribute.tensor = {{tensor->dtype(), tensor->shape()},
                          Constant::stored(Bytes::copy_of(tensor->data(), tensor->byte_size()))};
    } else if (std::holds_alternative<int64_t>(value) || std::holds_alternative<Shape>(value)) {
      const std::span integers = attributes.integers(name);
      attribute.integers.assign(integers.begin(), integers.end());
    } else if (std::holds_alternative<double>(value) ||
               std::holds_alternative<std::vector<double>>(value)) {
      for (const double real : attributes.reals(name)) {
        attribute.reals.push_back(static_cast<float>(real));
      }
    } else {
      const std::span strings = attributes.strings(name);
      attribute.strings.assign(strings.begin(), strings.end());
    }
  }
  return list;
}

}  // namespace falconet::onnx
