#include "passes/permutation.hpp"

#include <algorithm>
#include <numeric>

namespace falconet::passes {
namespace {

/// Neighbouring axes of a Reshape's input, and those of its result that hold the same elements.
struct Group {
  /// The input's axes, by their positions in storage.
  Order stored_axes;
  Order target_axes;
  /// The outermost of the stored axes whose extent isn't 1.
  int position = 0;
};

/// The smallest groups. An axis of extent 1 joins the group after it, or at the end the one before,
/// which keeps it among the spatial axes of [batch, channels, spatial...].
std::vector<Group> groups_of(const SymShape& stored, const Order& order, const SymShape& target) {
  std::vector<Group> groups;
  size_t from = 0;
  size_t to = 0;
  SymInt left = element_count(target);
  while (left.hint() > 1) {
    Group& group = groups.emplace_back(Group{{}, {}, static_cast<int>(stored.size())});
    SymInt from_size = 1;
    SymInt to_size = 1;
    while (from_size.hint() == 1 || from_size.hint() != to_size.hint()) {
      if (from_size.hint() <= to_size.hint()) {
        const int axis = order[from++];
        group.stored_axes.push_back(axis);
        from_size *= stored[axis];
        if (stored[axis] > 1) group.position = std::min(group.position, axis);
      } else {
        group.target_axes.push_back(static_cast<int>(to));
        to_size *= target[to++];
      }
    }
    // The groups were found from the present extents. They are right wherever their sizes agree.
    require(from_size == to_size, "a reshape's axes don't add up");
    left /= to_size;
  }
  require(left == 1, "a reshape's axes don't add up");
  if (groups.empty()) groups.emplace_back();
  for (; from < order.size(); ++from) groups.back().stored_axes.push_back(order[from]);
  for (; to < target.size(); ++to) groups.back().target_axes.push_back(static_cast<int>(to));
  return groups;
}

}  // namespace

Order identity_order(size_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

bool is_identity(const Order& order) { return std::ranges::is_sorted(order); }

Order inverse(const Order& order) {
  Order result(order.size());
  for (int axis = 0; axis < std::ssize(order); ++axis) result[order[axis]] = axis;
  return result;
}

Order with_last_two_swapped(size_t rank) {
  Order order = identity_order(rank);
  std::swap(order[rank - 2], order[rank - 1]);
  return order;
}

bool moves_data(const SymShape& shape, const Order& order) {
  int last = -1;
  for (const int axis : order) {
    if (shape[axis] == 1) continue;
    if (axis < last) return true;
    last = axis;
  }
  return false;
}

ReshapeFirst reshape_first(const SymShape& stored, const Order& order, const SymShape& target) {
  std::vector<Group> groups = groups_of(stored, order, target);
  std::ranges::sort(groups, {}, &Group::position);
  Order before;
  Order target_axes;
  for (const Group& group : groups) {
    before.insert(before.end(), group.stored_axes.begin(), group.stored_axes.end());
    target_axes.insert(target_axes.end(), group.target_axes.begin(), group.target_axes.end());
  }
  // A batch of one stays in front.
  if (!target.empty() && target.front() == 1) {
    const auto batch = std::ranges::find(target_axes, 0);
    std::rotate(target_axes.begin(), batch, batch + 1);
  }
  return {std::move(before), permuted(target, target_axes), inverse(target_axes)};
}

}  // namespace falconet::passes
