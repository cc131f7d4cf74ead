#include "formats/reading.hpp"

#include <algorithm>
#include <set>

namespace falconet {
namespace {

/// Kernels rely on a boolean being 0 or 1, but the file may hold any byte.
Bytes zeros_and_ones(const Bytes& flags) {
  Bytes bytes = Bytes::allocate(flags.size());
  std::ranges::transform(flags.span(), bytes.as<bool>(),
                         [](std::byte flag) { return flag != std::byte{0}; });
  return bytes;
}

}  // namespace

SharedConstant stored_elements(const Bytes& elements, DType dtype) {
  SharedConstant stored = Constant::stored(elements, size_of(dtype));
  if (dtype != DType::boolean) return stored;
  return Constant::deferred(
      elements.size(), [=] { return zeros_and_ones(stored->bytes()); },
      Digest().mix("booleans").mix(stored->digest()));
}

void make_names_distinct(std::vector<Port>& ports, std::string_view role) {
  std::set<std::string> taken;
  std::vector<size_t> nameless;
  for (size_t i = 0; i < ports.size(); ++i) {
    const std::string& name = ports[i].info.name;
    if (name.empty() || !taken.insert(name).second) nameless.push_back(i);
  }
  for (const size_t i : nameless) {
    std::string& name = ports[i].info.name;
    if (name.empty()) name = role;
    do name += text("_{}", i);
    while (!taken.insert(name).second);
  }
}

std::vector<int> topological_order(std::vector<std::vector<int>> needs,
                                   const std::function<std::string(int)>& label) {
  enum class State : std::uint8_t { waiting, open, placed };
  std::vector<State> states(needs.size(), State::waiting);
  std::vector<int> order;
  std::vector<int> path;
  const auto visit = [&](int node) {
    if (states[node] == State::open) {
      fail(Error::Kind::invalid_model, "{} depends on its own output", label(node));
    }
    if (states[node] == State::placed) return;
    states[node] = State::open;
    path.push_back(node);
  };
  for (int root = 0; root < std::ssize(needs); ++root) {
    for (visit(root); !path.empty();) {
      const int node = path.back();
      if (needs[node].empty()) {
        states[node] = State::placed;
        order.push_back(node);
        path.pop_back();
      } else {
        visit(needs[node].back());
        needs[node].pop_back();
      }
    }
  }
  return order;
}

}  // namespace falconet
