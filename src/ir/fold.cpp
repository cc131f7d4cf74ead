// Constant folding. A node whose inputs are all constant isn't added to the graph. Each of its
// outputs becomes a lazy constant instead, which evaluates the node when its bytes are asked for.

#include <algorithm>

#include "ir/graph.hpp"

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
    digest.mix(static_cast<uint64_t>(type.dtype)).mix(std::as_bytes(std::span(type.shape)));
    if (!type.is_quantised()) return;
    digest.mix(type.quantisation->axis)
        .mix(std::as_bytes(std::span(type.quantisation->scales)))
        .mix(std::as_bytes(std::span(type.quantisation->zero_points)));
  }
};

}  // namespace

Values Graph::fold(const SharedOp& op, const Values& inputs, std::vector<Type> types) {
  if (op->is_view()) return {constant(std::move(types.front()), inputs.front().constant())};

  auto lazy = std::make_shared<LazyNode>(LazyNode{op, evaluator_, {}, {}});
  int depth = 1;
  for (const Value& input : inputs) {
    ValueData& copy = lazy->inputs.emplace_back();
    if (!input) continue;
    copy.type = input.type();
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
    results.push_back(constant(std::move(types[i]), std::move(contents)));
  }
  return results;
}

}  // namespace falconet
