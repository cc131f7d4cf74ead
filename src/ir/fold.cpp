// Constant folding. A node whose inputs are all constant isn't added to the graph. Each of its
// outputs becomes a lazy constant instead, which evaluates the node when its bytes are asked for.

#include <algorithm>

#include "ir/graph.hpp"
#include "ir/shape_tensor.hpp"
#include "ir/shape_trace.hpp"

namespace falconet {
namespace {

// A lazy constant evaluates its inputs again each time. A long chain of them would risk the stack
// and, where one uses a value twice, take exponential time, so a deeper one is evaluated at once.
// Weights pass through only a few operations.
constexpr int max_lazy_depth = 8;

/// A copy of a node that doesn't refer to its graph, since a lazy constant may outlive the graph.
struct LazyNode {
  SharedOp op;
  Evaluator evaluator;
  std::vector<ValueData> inputs;
  std::vector<ValueData> outputs;

  std::vector<Bytes> evaluate() {
    Node node{op, {}, {}, {}};
    std::vector<Bytes> held;
    std::vector<const std::byte*> sources;
    for (ValueData& input : inputs) {
      node.inputs.push_back(input.constant ? Value(&input) : Value());
      sources.push_back(input.constant ? held.emplace_back(input.constant->bytes()).data()
                                       : nullptr);
    }
    std::vector<Bytes> results;
    std::vector<std::byte*> targets;
    for (ValueData& output : outputs) {
      node.outputs.emplace_back(&output);
      targets.push_back(results.emplace_back(Bytes::allocate(output.type.byte_size())).data());
    }
    evaluator(node, sources.data(), targets.data());
    return results;
  }

  Digest digest() const {
    Digest digest = Digest().mix(op->name()).mix(op->attributes());
    for (const ValueData& input : inputs) {
      digest.mix(input.constant ? input.constant->digest() : Digest());
      mix(digest, input.type);
    }
    for (const ValueData& output : outputs) mix(digest, output.type);
    return digest;
  }

  static void mix(Digest& digest, const Type& type) {
    digest.mix(static_cast<uint64_t>(type.dtype))
        .mix(std::as_bytes(std::span<const int64_t>(Shape(type.shape))));
    if (!type.is_quantised()) return;
    digest.mix(type.quantisation->axis)
        .mix(std::as_bytes(std::span(type.quantisation->scales)))
        .mix(std::as_bytes(std::span(type.quantisation->zero_points)));
  }
};

}  // namespace

Value Graph::fold_shapes(const SharedOp& op, const Values& inputs, Type type) {
  if (auto words = op->fold_shapes(inputs)) return shape_tensor(std::move(type), std::move(*words));
  if (op->is_view()) return constant(std::move(type), Constant::stored(inputs[0].bytes()));

  // Each element becomes a function of the ShapeTensors' words, which evaluates the op.
  LazyNode node{op, evaluator_, std::vector<ValueData>(inputs.size()), std::vector<ValueData>(1)};
  node.outputs[0].type = type;
  SymShape operands;
  std::vector<size_t> shape_inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    node.inputs[i].type = {inputs[i].type().element(), Shape(inputs[i].shape())};
    node.inputs[i].constant = inputs[i].constant();
    if (const ShapeTensor* tensor = shape_tensor_of(inputs[i])) {
      operands.insert(operands.end(), tensor->words.begin(), tensor->words.end());
      shape_inputs.push_back(i);
    }
  }
  const auto evaluate_for = [node, shape_inputs](std::span<const int64_t> numbers) {
    LazyNode copy = node;
    for (const size_t i : shape_inputs) {
      ValueData& input = copy.inputs[i];
      const std::span words = numbers.first(input.type.size());
      input.constant = Constant::stored(elements_of(input.type, {words.begin(), words.end()}));
      numbers = numbers.subspan(words.size());
    }
    return words_of(copy.outputs[0].type, copy.evaluate()[0]);
  };
  const Shape hints = evaluate_for(operands.hints());
  SymShape words;
  for (size_t i = 0; i < hints.size(); ++i) {
    const Digest identity = node.digest().mix(i);
    words.push_back(ShapeTrace::apply(
        {reinterpret_cast<const char*>(&identity), sizeof identity}, operands, hints[i],
        [evaluate_for, i](std::span<const int64_t> numbers) -> std::optional<int64_t> {
          try {
            return evaluate_for(numbers)[i];
          } catch (const Error&) {
            return std::nullopt;  // Planning for these numbers will report it, at its layer.
          }
        }));
  }
  return shape_tensor(std::move(type), std::move(words));
}

Values Graph::fold(const SharedOp& op, const Values& inputs, std::vector<Type> types) {
  if (op->is_view()) return {constant(std::move(types.front()), inputs.front().constant())};

  auto lazy = std::make_shared<LazyNode>(LazyNode{op, evaluator_, {}, {}});
  int depth = 1;
  for (const Value& input : inputs) {
    ValueData& copy = lazy->inputs.emplace_back();
    if (!input) continue;
    copy.type = input.type();
    if (copy.type.shape.is_symbolic()) copy.type.shape = Shape(copy.type.shape);
    copy.constant = input.constant();
    depth = std::max(depth, copy.constant->depth() + 1);
  }
  for (const Type& type : types) lazy->outputs.emplace_back().type = type;

  Values results;
  for (size_t i = 0; i < types.size(); ++i) {
    const size_t size = types[i].byte_size();
    const Digest digest = size > Constant::small_size ? lazy->digest().mix(i) : Digest();
    const auto compute = [lazy, i] { return lazy->evaluate()[i]; };
    auto contents =
        depth <= max_lazy_depth
            ? Constant::deferred(size, compute, digest, depth)
            : Constant::deferred(size, [bytes = compute()] { return bytes; }, digest, 0);
    if (!inputs.empty() && inputs[0] && inputs[0].constant()->is_releasable()) {
      if (const auto rearrangement = op->rearrangement(inputs)) {
        contents = contents->rearranged_from(*inputs[0].constant(), *rearrangement,
                                             size_of(types[i].dtype));
      }
    }
    if (auto form = size > Constant::small_size ? op->fold_compact_form(inputs) : nullptr)
      contents = contents->with_compact_form(std::move(form));
    results.push_back(constant(std::move(types[i]), std::move(contents)));
  }
  return results;
}

}  // namespace falconet
