#include "trial.hpp"

#include <cmath>

#include "backends/backend.hpp"
#include "ops/elementwise/rotate.hpp"
#include "ops/linear/attention.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "passes/optimise.hpp"
#include "runtime/plan/executable.hpp"
#include "runtime/plan/placement.hpp"

namespace falconet::testing {
namespace {

std::vector<Bytes> run(const Graph& whole, const std::vector<Bytes>& inputs) {
  const auto graph = lower(whole, [](const Node&) { return false; });
  std::vector<Bytes> memory(graph->value_count());
  for (size_t i = 0; i < inputs.size(); ++i) memory[graph->inputs()[i].id()] = inputs[i];
  const auto read = [&](Value value) {
    if (value.is_constant()) memory[value.id()] = value.bytes();
    return memory[value.id()];
  };
  const Uses uses(*graph);
  for (const Node* node : uses.live_nodes()) {
    if (node->op->is_view()) {
      memory[node->outputs[0].id()] = read(node->inputs[0]);
      continue;
    }
    std::vector<const std::byte*> sources;
    std::vector<std::byte*> targets;
    for (const Value& input : node->inputs) {
      const bool is_held = input && memory[input.id()].data();
      sources.push_back(!input    ? nullptr
                        : is_held ? memory[input.id()].data()
                                  : read(input).data());
    }
    for (const Value& output : node->outputs) {
      memory[output.id()] = Bytes::zeros(output.type().byte_size());
      targets.push_back(memory[output.id()].data());
    }
    evaluate(*node, sources.data(), targets.data());
  }
  std::vector<Bytes> outputs;
  for (const Value& output : graph->outputs) outputs.push_back(read(output));
  return outputs;
}

/// The first element that is too far off, or -1.
int64_t first_difference(const Bytes& expected, const Bytes& actual, const Type& type, int steps) {
  double largest = 1;
  for (int64_t i = 0; i < type.size(); ++i) {
    const double size = std::abs(load_real(expected.data(), type.dtype, i));
    if (std::isfinite(size)) largest = std::max(largest, size);
  }
  const double allowed = is_float(type.dtype) ? 1e-4 * largest : steps;
  for (int64_t i = 0; i < type.size(); ++i) {
    const double a = load_real(expected.data(), type.dtype, i);
    const double b = load_real(actual.data(), type.dtype, i);
    if (a != b && !(std::abs(a - b) <= allowed) && !(std::isnan(a) && std::isnan(b))) return i;
  }
  return -1;
}

}  // namespace

Trial::Trial(unsigned seed) : graph_(evaluate), random_(seed) {}

int64_t Trial::between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(random_() % (high - low + 1));
}

Bytes Trial::random_bytes(const Type& type) {
  Bytes bytes = Bytes::allocate(type.byte_size());
  for (int64_t i = 0; i < type.size(); ++i) {
    if (is_float(type.dtype)) {
      store_real(bytes.data(), type.dtype, i, static_cast<double>(between(-1000, 1000)) / 1000);
    } else {
      const int64_t number = type.dtype == DType::boolean ? between(0, 1) : between(-128, 127);
      store_integer(bytes.data(), type.dtype, i, number);
    }
  }
  return bytes;
}

Value Trial::input(Shape shape, ElementType element) { return graph_.input({element, shape}); }

Value Trial::constant(Shape shape, ElementType element) {
  const Type type(element, shape);
  return graph_.constant(type, Constant::stored(random_bytes(type)));
}

Value Trial::conv_channels_first(Value x, Value weights, Value bias, ops::Conv op) {
  return ops::channels_first(
      ops::conv(ops::channels_last(x), ops::channels_last(weights), bias, op));
}

void Trial::compare(const Graph& optimised, const std::vector<Bytes>& actual, int steps) const {
  for (size_t i = 0; i < graph_.outputs.size(); ++i) {
    const Type& type = graph_.outputs[i].type();
    const bool is_same_type = optimised.outputs.at(i).type() == type;
    if (!is_same_type || first_difference(expected_[i], actual[i], type, steps) >= 0) {
      ADD_FAILURE() << "output " << i << " differs\n" << to_text(graph_) << to_text(optimised);
      break;
    }
  }
}

void Trial::check_on(const std::string& backend, int threads) {
  SCOPED_TRACE(backend);
  Placement placement(SessionOptions{.backend = backend});
  const auto graph = optimise(graph_, placement.optimise_options());
  WeightCache weights;
  Workspace workspace(threads);
  Executable program(*graph, placement, weights, workspace);
  std::vector<std::byte*> sources;
  for (const Bytes& input : inputs_) sources.push_back(input.data());
  std::vector<Bytes> actual;
  std::vector<std::byte*> targets;
  for (const Bytes& output : expected_) {
    targets.push_back(actual.emplace_back(Bytes::zeros(output.size())).data());
  }
  program.run(sources, targets, workspace);
  compare(*graph, actual, 0);
}

std::string Trial::check(Values outputs, int steps) {
  graph_.outputs = outputs;
  optimised_ = optimise(graph_, {[](const Node& node) {
                          return node.as<ops::Attention>() || node.as<ops::Normalise>() ||
                                 node.as<ops::Softmax>() || node.as<ops::Rotate>();
                        }});
  inputs_.clear();
  for (const Value& input : graph_.inputs()) inputs_.push_back(random_bytes(input.type()));
  expected_ = run(graph_, inputs_);
  compare(*optimised_, run(*optimised_, inputs_), steps);
  std::string names;
  const Uses uses(*optimised_);
  for (const Node* node : uses.live_nodes()) {
    if (!node->op->is_view()) names += text("{}{}", names.empty() ? "" : " ", node->op->name());
  }
  return names;
}

}  // namespace falconet::testing
