#include "formats/tflite/variables.hpp"

#include <cstring>

namespace falconet::tflite {
namespace {

/// A variable tensor starts at zero, which for a quantised 8-bit one is its zero point.
SharedConstant initial_value(const Type& type) {
  const size_t size = type.byte_size();
  const int fill = is_8_bit(type.dtype) ? type.zero_point() : 0;
  const auto compute = [=] {
    Bytes bytes = Bytes::allocate(size);
    std::memset(bytes.data(), fill, size);
    return bytes;
  };
  return Constant::deferred(size, compute, Digest().mix("filled").mix(size).mix(fill));
}

}  // namespace

template <class Key>
int Variables::find_or_add(std::map<Key, int>& indices, const Key& key, StateInfo state) {
  if (const auto found = indices.find(key); found != indices.end()) return found->second;
  require(!is_closed_,
          "the TFLite file is damaged: the subgraph with the variable '{}' can't be read in full",
          state.name);
  names_.insert(state.name);
  states_.push_back(std::move(state));
  return indices[key] = static_cast<int>(states_.size() - 1);
}

int Variables::resource(const std::string& container, const std::string& name) {
  return find_or_add(resources_, {container, name}, {name});
}

int Variables::tensor(int64_t subgraph, int64_t index, const std::string& name, const Type& type,
                      const SharedConstant& contents) {
  // `get_state` and `set_state` need names that differ, which a file doesn't promise.
  const bool is_taken = name.empty() || names_.contains(name);
  const std::string own_name =
      is_taken ? text("{} (tensor {} of subgraph {})", name, index, subgraph) : name;
  return find_or_add(tensors_, {subgraph, index},
                     {own_name, contents ? contents : initial_value(type), type});
}

int Variables::once_flag(int64_t subgraph) {
  return find_or_add(once_flags_, subgraph, {text("CALL_ONCE of subgraph {}", subgraph)});
}

void Variables::run_at_start(int64_t subgraph, SharedRegion body) {
  if (!started_.insert(subgraph).second) return;
  initialiser_->operators.push_back({"initialiser", "CALL_ONCE", {}, {}, Call{std::move(body)}});
}

}  // namespace falconet::tflite
