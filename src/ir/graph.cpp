#include "ir/graph.hpp"

#include <algorithm>
#include "base/call_context.hpp"

#include "ir/shape_tensor.hpp"

namespace falconet {

ValueData& Graph::new_value(Type type) {
  type.verify();
  ValueData& value = values_.emplace_back();
  value.graph = this;
  value.id = value_count() - 1;
  value.type = std::move(type);
  return value;
}

Value Graph::temporary(Type type) { return Value(&new_value(std::move(type))); }

Value Graph::input(Type type) { return inputs_.emplace_back(temporary(std::move(type))); }

Value Graph::constant(Type type, SharedConstant contents) {
  // An empty constant has no contents, so only its extents may vary.
  if (type.shape.is_symbolic() && type.size() != 0) type.shape = Shape(type.shape);
  require(contents->size() == type.byte_size(), "a constant of {} needs {} bytes, but has {}", type,
          type.byte_size(), contents->size());
  ValueData& value = new_value(std::move(type));
  value.constant = std::move(contents);
  return Value(&value);
}

namespace {

template <class Number, class Store>
SharedConstant convert(const std::vector<Number>& numbers, DType dtype, Store store) {
  Bytes bytes = Bytes::allocate(numbers.size() * size_of(dtype));
  for (int64_t i = 0; i < std::ssize(numbers); ++i) store(bytes.data(), dtype, i, numbers[i]);
  return Constant::stored(std::move(bytes));
}

}  // namespace

Value Graph::integers(const std::vector<int64_t>& numbers, Type type) {
  auto contents = convert(numbers, type.dtype, store_integer);
  return constant(std::move(type), std::move(contents));
}

Value Graph::reals(const std::vector<double>& numbers, Type type) {
  auto contents = convert(numbers, type.dtype, store_real);
  return constant(std::move(type), std::move(contents));
}

Value Graph::sequence(Values items) {
  for (const Value& item : items) item.type();  // Throws unless the item is a tensor.
  ValueData& value = new_value({});
  value.is_sequence = true;
  value.items = std::move(items);
  return Value(&value);
}

Values Graph::add(SharedOp op, Values inputs) {
  throw_if_stopped();  // A decomposition, or a pass over its result, can add very many nodes.
  std::vector<Type> types = op->result_types(inputs);
  for (const Type& type : types) type.verify();
  Values results;
  if (std::ranges::all_of(types, [](const Type& type) { return type.size() == 0; })) {
    for (Type& type : types) {
      results.push_back(constant(std::move(type), Constant::stored({})));
    }
    return results;
  }
  const auto is_constant = [](const Value& input) { return !input || input.is_constant(); };
  const auto is_known = [&](const Value& input) {
    return is_constant(input) || shape_tensor_of(input);
  };
  if (!op->is_pure() || !std::ranges::all_of(inputs, is_known)) {
    return append(std::move(op), std::move(inputs), std::move(types));
  }
  if (op->is_view() && (types[0].shape.is_symbolic() || sym_attributes_of(*op).is_symbolic())) {
    // The input's size is fixed, so these formulas can't take many values.
    op = op->rebound([](SymInt& number) { number = static_cast<int64_t>(number); });
    types[0].shape = Shape(types[0].shape);
  }
  const auto is_open = [](const Type& type) { return type.shape.is_symbolic(); };
  if (std::ranges::none_of(types, is_open) && !sym_attributes_of(*op).is_symbolic()) {
    if (op->is_composite()) return op->decompose(inputs);
    if (std::ranges::all_of(inputs, is_constant)) return fold(op, inputs, std::move(types));
    if (types.size() == 1 && types[0].size() <= ShapeTensor::max_size &&
        types[0].dtype != DType::complex64) {
      return {fold_shapes(op, inputs, std::move(types[0]))};
    }
  }
  return append(std::move(op), std::move(inputs), std::move(types));
}

Values Graph::append(SharedOp op, Values inputs, std::vector<Type> types) {
  Node& node =
      nodes_.emplace_back(Node{std::move(op), std::move(inputs), {}, origins, nodes_.size()});
  for (Type& type : types) {
    ValueData& value = new_value(std::move(type));
    value.producer = &node;
    node.outputs.emplace_back(&value);
  }
  return node.outputs;
}

SymShape sym_attributes_of(const Op& op) {
  SymShape attributes;
  op.rebound([&](SymInt& number) { attributes.push_back(number); });
  return attributes;
}

std::string to_text(const Graph& graph) {
  const auto list = [](const Values& values, bool with_types) {
    std::string line;
    for (const Value& value : values) {
      if (!line.empty()) line += ", ";
      if (!value) {
        line += "none";
      } else if (value.is_constant()) {
        line += text("constant {}", value.type());
      } else {
        line += with_types ? text("%{}: {}", value.id(), value.type()) : text("%{}", value.id());
      }
    }
    return line;
  };
  std::string lines = text("inputs {}\n", list(graph.inputs(), true));
  for (const Node& node : graph.nodes()) {
    lines += text("{} = {}({}) {}\n", list(node.outputs, true), node.op->name(),
                  list(node.inputs, false), node.op->attributes());
  }
  return lines + text("outputs {}\n", list(graph.outputs, false));
}

}  // namespace falconet
