// Sequences and optionals, which exist only while specialising.

#include <algorithm>

#include "base/call_context.hpp"
#include "formats/onnx/nn/layers.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// Each item is a value of the graph, so a short file could otherwise fill the memory.
constexpr int64_t max_items = 1 << 20;

/// Where `position` lies in a sequence, counted from its end if negative. Without one, `last`.
int64_t place_in(const Values& items, Value position, int64_t last) {
  const int64_t given = position ? position.integer() : last;
  const int64_t place = given < 0 ? given + std::ssize(items) : given;
  require(place >= 0 && place <= last, "position {} lies outside a sequence of {} tensors", given,
          items.size());
  return place;
}

Value item_at(const Site& n) {
  const Values& items = n[0].items();
  return items[place_in(items, n[1], std::ssize(items) - 1)];
}

Value with_item(const Site& n) {
  Values items = n[0].items();
  items.insert(items.begin() + place_in(items, n[2], std::ssize(items)), n[1]);
  return n.graph.sequence(std::move(items));
}

Value without_item(const Site& n) {
  Values items = n[0].items();
  items.erase(items.begin() + place_in(items, n[1], std::ssize(items) - 1));
  return n.graph.sequence(std::move(items));
}

Value split_to_sequence(const Site& n) {
  const Value x = n[0];
  const int64_t axis = n.integer("axis", 0);
  if (n[1]) n.ignore({"keepdims"});  // As the specification says.
  if (n[1] && n[1].rank() > 0) return n.graph.sequence(split(x, axis, n[1].integers()));
  const int64_t extent = x.dim(axis);
  const int64_t each = n[1] ? std::min(n[1].integer(), max_elements) : 1;
  require(each > 0, "its parts are to have {} elements, but need at least one", each);
  if (extent / each > max_items) {
    fail(Error::Kind::limit, "a sequence can't hold more than {} tensors", max_items);
  }
  if (!n[1] && !n.flag("keepdims", true)) return n.graph.sequence(unstack(x, axis));
  std::vector<int64_t> extents(extent / each, each);
  if (extent % each != 0) extents.push_back(extent % each);
  return n.graph.sequence(split(x, axis, extents));
}

Value concat_from_sequence(const Site& n) {
  Values items = n[0].items();
  require(!items.empty(), "the sequence is empty");
  const int64_t axis = n.integer("axis");
  if (n.flag("new_axis")) {
    for (Value& item : items) item = unsqueeze(item, {axis});
  }
  return concat_skipping_empty(std::move(items), axis);
}

/// An optional is its element, or else a tensor of this type, which is of no other use.
Type nothing() { return {DType::complex64, Shape(limits().rank, 0)}; }

bool has_element(Value x) { return x && (x.is_sequence() || x.type() != nothing()); }

}  // namespace

Rules sequence_rules() {
  return {
      {"ConcatFromSequence", concat_from_sequence},
      {"Optional",
       [](const Site& n) {
         n.ignore({"type"});  // Nothing can take an element from an empty optional.
         return n[0] ? n[0] : n.graph.constant(nothing(), Constant::stored({}));
       }},
      {"OptionalGetElement",
       [](const Site& n) {
         require(has_element(n[0]), "the optional is empty");
         return n[0];
       }},
      {"OptionalHasElement",
       [](const Site& n) { return n.graph.scalar(has_element(n[0]) ? 1 : 0, DType::boolean); }},
      {"SequenceAt", item_at},
      {"SequenceConstruct", [](const Site& n) { return n.graph.sequence(n.inputs); }},
      {"SequenceEmpty",
       [](const Site& n) {
         n.ignore({"dtype"});  // A sequence takes its type from its items.
         return n.graph.sequence({});
       }},
      {"SequenceErase", without_item},
      {"SequenceInsert", with_item},
      {"SequenceLength",
       [](const Site& n) {
         return n.graph.integers({std::ssize(n[0].items())}, {DType::int64, {}});
       }},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace falconet::onnx
