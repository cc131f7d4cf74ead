#include "falconet/attributes.hpp"

#include "base/error.hpp"

namespace falconet {
namespace {

[[noreturn]] void fail_attribute(const AttributeMap& attributes, std::string_view name,
                                 const char* needed) {
  const char* pattern = attributes.contains(name) ? "the attribute '{}' must be {}"
                                                  : "the attribute '{}' is missing, and must be {}";
  fail(Error::Kind::invalid_model, pattern, name, needed);
}

/// The attribute as a list of `T`, or nothing if it is of another kind. A file doesn't always say
/// what an empty list is a list of, so that counts as any kind, as a missing attribute does.
template <class T>
std::optional<std::span<const T>> items_of(const AttributeMap& attributes, std::string_view name) {
  const auto found = attributes.find(name);
  if (found == attributes.end()) return std::span<const T>();
  const AttributeValue* value = &found->second;
  if (const auto* one = std::get_if<T>(value)) return std::span(one, 1);
  if (const auto* list = std::get_if<std::vector<T>>(value)) return std::span(*list);
  const auto is_empty = [](const auto* list) { return list != nullptr && list->empty(); };
  if (is_empty(std::get_if<std::vector<int64_t>>(value)) ||
      is_empty(std::get_if<std::vector<double>>(value)) ||
      is_empty(std::get_if<std::vector<std::string>>(value))) {
    return std::span<const T>();
  }
  return std::nullopt;
}

template <class T>
const T* only_item(const AttributeMap& attributes, std::string_view name) {
  const auto items = items_of<T>(attributes, name);
  return items && items->size() == 1 ? items->data() : nullptr;
}

}  // namespace

int64_t AttributeMap::integer(std::string_view name, std::optional<int64_t> fallback) const {
  if (fallback && !contains(name)) return *fallback;
  if (const auto* number = only_item<int64_t>(*this, name)) return *number;
  fail_attribute(*this, name, "one integer");
}

double AttributeMap::real(std::string_view name, std::optional<double> fallback) const {
  if (fallback && !contains(name)) return *fallback;
  if (const auto* number = only_item<double>(*this, name)) return *number;
  if (const auto* whole = only_item<int64_t>(*this, name)) return static_cast<double>(*whole);
  fail_attribute(*this, name, "one number");
}

std::string_view AttributeMap::string(std::string_view name,
                                      std::optional<std::string_view> fallback) const {
  if (fallback && !contains(name)) return *fallback;
  if (const auto* letters = only_item<std::string>(*this, name)) return *letters;
  fail_attribute(*this, name, "one string");
}

const Tensor& AttributeMap::tensor(std::string_view name) const {
  const auto found = find(name);
  if (found == end() || !std::holds_alternative<Tensor>(found->second)) {
    fail_attribute(*this, name, "a tensor");
  }
  return std::get<Tensor>(found->second);
}

std::span<const int64_t> AttributeMap::integers(std::string_view name) const {
  if (const auto items = items_of<int64_t>(*this, name)) return *items;
  fail_attribute(*this, name, "a list of integers");
}

std::vector<double> AttributeMap::reals(std::string_view name) const {
  if (const auto items = items_of<double>(*this, name)) return {items->begin(), items->end()};
  if (const auto items = items_of<int64_t>(*this, name)) return {items->begin(), items->end()};
  fail_attribute(*this, name, "a list of numbers");
}

std::span<const std::string> AttributeMap::strings(std::string_view name) const {
  if (const auto items = items_of<std::string>(*this, name)) return *items;
  fail_attribute(*this, name, "a list of strings");
}

}  // namespace falconet
