#include "shape_sweep.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <random>

#include "message.hpp"

namespace falconet::cli {
namespace {

/// Keeps the shuffled order small enough not to show in the peak memory.
constexpr uint64_t max_combinations = 100'000;

void add_distinct(std::vector<ExtentRange>& ranges, const ExtentRange& range) {
  if (std::ranges::find(ranges, range) == ranges.end()) ranges.push_back(range);
}

/// The dimension's name, or an empty string. Some exporters call every open dimension "?".
std::string_view dimension_name(const TensorInfo& info, size_t axis) {
  if (axis >= info.dimension_names.size() || info.dimension_names[axis] == "?") return {};
  return info.dimension_names[axis];
}

/// Splits "past + length" into "past" and "length".
std::vector<std::string_view> terms_of(std::string_view name) {
  std::vector<std::string_view> terms;
  for (size_t start = 0; start < name.size();) {
    const size_t end = std::min(name.find(" + ", start), name.size());
    terms.push_back(name.substr(start, end - start));
    start = end + 3;
  }
  return terms;
}

}  // namespace

ShapeSweep::ShapeSweep(const InputPorts& ports, const std::vector<Tensor>& given)
    : shapes_(ports.size()) {
  NamedExtents named;
  for (size_t i = 0; i < ports.size(); ++i) {
    std::vector<ExtentRange> known = ports[i].extents;
    if (given[i] && !ports[i].shape_was_given) {
      for (const int64_t extent : given[i].shape()) known.push_back({extent, extent});
    }
    for (size_t axis = 0; axis < known.size(); ++axis) {
      shapes_[i].push_back({known[axis]});
      if (known[axis].varies()) add_distinct(variables_, known[axis]);
      const std::string_view name = dimension_name(ports[i].info, axis);
      if (!name.empty()) add_distinct(named[std::string(name)], known[axis]);
    }
  }
  shuffle_combinations();
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!given[i] && !ports[i].shape_was_given) shapes_[i] = follow_names(ports[i], named);
  }
}

std::vector<ShapeSweep::Sum> ShapeSweep::follow_names(const InputPort& port,
                                                      const NamedExtents& named) {
  const Shape smallest = smallest_shape(port);
  std::vector<Sum> shape(smallest.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const std::string_view name = dimension_name(port.info, axis);
    const std::vector<std::string_view> terms =
        named.contains(name) ? std::vector{name} : terms_of(name);
    if (std::ranges::none_of(terms, [&](auto term) { return named.contains(term); })) {
      shape[axis] = {{smallest[axis], smallest[axis]}};
      continue;
    }
    int64_t room = std::numeric_limits<int64_t>::max();
    for (const std::string_view term : terms) {
      const auto found = named.find(term);
      if (found != named.end() && found->second.size() > 1) {
        fail("input '", port.info.name, "' has the dimension '", term, "', which other inputs ",
             "give the different extents ", describe(found->second), ": give its --shape too");
      }
      // An open dimension that nothing sets is 1, in a sum as elsewhere.
      shape[axis].push_back(found != named.end() ? found->second.front() : ExtentRange{1, 1});
      room -= shape[axis].back().last;
      if (room < 0) fail("the dimension '", name, "' of input '", port.info.name, "' is too large");
    }
  }
  return shape;
}

void ShapeSweep::shuffle_combinations() {
  uint64_t combinations = 1;
  for (const ExtentRange& range : variables_) {
    if (range.count() > max_combinations / combinations) {
      fail("the ranges ", describe(variables_), " of --shape make more than ", max_combinations,
           " shapes: narrow them, or give a step, as in 160..640:32");
    }
    combinations *= range.count();
  }
  order_.resize(combinations);
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::shuffle(order_, std::mt19937());
}

int64_t ShapeSweep::value_of(const ExtentRange& range, size_t combination) const {
  for (const ExtentRange& variable : variables_) {
    if (variable == range) break;
    combination /= variable.count();
  }
  return range.first + static_cast<int64_t>(combination % range.count()) * range.step;
}

Shape ShapeSweep::shape(size_t port, size_t run) const {
  Shape shape;
  for (const Sum& sum : shapes_[port]) {
    int64_t& extent = shape.emplace_back(0);
    for (const ExtentRange& term : sum) extent += value_of(term, order_[run % size()]);
  }
  return shape;
}

std::vector<ExtentRange> ShapeSweep::extents(size_t port) const {
  std::vector<ExtentRange> extents;
  for (const Sum& sum : shapes_[port]) {
    ExtentRange total{.step = 0};
    for (const ExtentRange& term : sum) {
      total.first += term.first;
      total.last += term.last;
      if (term.varies()) total.step = std::gcd(total.step, term.step);
    }
    total.step = std::max<int64_t>(total.step, 1);
    extents.push_back(total);
  }
  return extents;
}

bool ShapeSweep::varies(size_t port) const {
  return std::ranges::any_of(extents(port), &ExtentRange::varies);
}

}  // namespace falconet::cli
