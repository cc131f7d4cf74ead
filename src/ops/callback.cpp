#include "ops/callback.hpp"

#include <atomic>
#include <mutex>

#include "ir/shape_trace.hpp"

namespace falconet::ops {
namespace {

using InputSpecs = std::vector<std::optional<TensorSpec>>;

/// Calls the shape function, and checks its answer.
std::vector<TensorSpec> declared_results(const BoundCallback& code, const InputSpecs& inputs) {
  constexpr const char* role = "the custom operator's shape function";
  std::vector<TensorSpec> results =
      call_application(role, [&] { return code.callback->shapes(inputs, code.layer); });
  check_result_count(role, results.size(), code.layer);
  for (size_t i = 0; i < results.size(); ++i) {
    const auto& [dtype, shape, contents] = results[i];
    require(dtype <= DType::complex64, "{} gave result {} no valid type", role, i);
    require(std::ranges::none_of(shape, [](int64_t extent) { return extent < 0; }),
            "{} gave result {} the shape {}, but an extent can't be negative", role, i, shape);
  }
  return results;
}

/// A shape function as a function of its inputs' extents, for a ShapeTrace to evaluate. Any thread
/// may use it.
class TracedShapes {
 public:
  TracedShapes(std::shared_ptr<const BoundCallback> code, InputSpecs inputs,
               std::vector<TensorSpec> results)
      : code_(std::move(code)), inputs_(std::move(inputs)), results_(std::move(results)) {}

  /// The results' extents in one list, given the inputs' in one list. There are none if the
  /// function refuses these inputs or changes a type or rank, since the layer must then be planned
  /// again.
  std::optional<Shape> operator()(std::span<const int64_t> extents) const {
    // The trace asks once for each extent of the results.
    std::unique_lock lock(mutex_);
    if (std::ranges::equal(extents, last_question_)) return last_answer_;
    lock.unlock();
    std::optional<Shape> answer = ask(extents);
    lock.lock();
    last_question_.assign(extents.begin(), extents.end());
    return last_answer_ = std::move(answer);
  }

 private:
  std::optional<Shape> ask(std::span<const int64_t> extents) const {
    InputSpecs inputs = inputs_;
    auto next = extents.begin();
    for (std::optional<TensorSpec>& input : inputs) {
      if (!input) continue;
      for (int64_t& extent : input->shape) extent = *next++;
    }
    std::vector<TensorSpec> results;
    try {
      results = declared_results(*code_, inputs);
    } catch (const Error&) {
      return std::nullopt;  // Planning for these extents will report it, at its layer.
    }
    Shape answer;
    for (size_t i = 0; i < results.size(); ++i) {
      const Shape& shape = results[i].shape;
      if (results[i].dtype != results_[i].dtype || shape.size() != results_[i].shape.size()) {
        return std::nullopt;
      }
      answer.insert(answer.end(), shape.begin(), shape.end());
    }
    return answer;
  }

  std::shared_ptr<const BoundCallback> code_;
  InputSpecs inputs_;
  std::vector<TensorSpec> results_;
  mutable std::mutex mutex_;
  mutable Shape last_question_;
  mutable std::optional<Shape> last_answer_;
};

/// A result's extent is usually a copy of an input's. Saying so lets later layers see that the two
/// are equal, and the comparison records a guard in case they are so only by chance.
SymInt simplest_form(SymInt extent, const SymShape& operands) {
  if (extent.hint() <= 1) return static_cast<int64_t>(extent);
  for (const SymInt operand : operands) {
    if (operand.hint() == extent.hint() && operand == extent) return operand;
  }
  return extent;
}

/// Gives the results' extents their formulas. `operands` are the extents of all the inputs.
void trace_extents(std::vector<Type>& results, const SymShape& operands,
                   const std::shared_ptr<const TracedShapes>& shapes) {
  // Functions of one name must be equal, so each trace of a layer takes a number of its own.
  static std::atomic<int64_t> traces;
  const std::string name = text("shape_function_{}", ++traces);
  // This one fails for inputs that the function refuses, even if the results have no extents.
  ShapeTrace::apply(name, operands, 0, [shapes](std::span<const int64_t> extents) {
    return (*shapes)(extents) ? std::optional<int64_t>(0) : std::nullopt;
  });
  size_t position = 0;
  for (Type& result : results) {
    for (SymInt& extent : result.shape) {
      const auto evaluate = [shapes, position](std::span<const int64_t> extents) {
        const std::optional<Shape> all = (*shapes)(extents);
        return all ? std::optional((*all)[position]) : std::nullopt;
      };
      extent = ShapeTrace::apply(text("{}_{}", name, position), operands, extent.hint(), evaluate);
      extent = simplest_form(extent, operands);
      ++position;
    }
  }
}

std::vector<Type> types_from_shape_function(const std::shared_ptr<const BoundCallback>& code,
                                            const Values& inputs) {
  InputSpecs specs(inputs.size());
  SymShape operands;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value x = inputs[i];
    if (!x) continue;
    TensorSpec& spec = specs[i].emplace(TensorSpec{x.dtype(), x.shape().hints()});
    operands.insert(operands.end(), x.shape().begin(), x.shape().end());
    if (std::ranges::count(code->callback->shape_inputs, i) == 0) continue;
    spec.contents = Tensor::view(x.bytes().data(), x.dtype(), x.shape()).clone();
  }
  std::vector<TensorSpec> declared = declared_results(*code, specs);
  std::vector<Type> types;
  for (const TensorSpec& result : declared) types.emplace_back(result.dtype, result.shape);
  if (operands.is_symbolic()) {
    trace_extents(types, operands,
                  std::make_shared<TracedShapes>(code, std::move(specs), std::move(declared)));
  }
  return types;
}

}  // namespace

SharedOp CallOut::rebound(const SymIntUpdate& update) const {
  auto copy = std::make_shared<CallOut>(*this);
  for (Type& result : copy->results) std::ranges::for_each(result.shape, update);
  return copy;
}

Values call_out(Graph& graph, std::shared_ptr<const BoundCallback> code, const Values& inputs) {
  auto op = std::make_shared<CallOut>();
  for (const Value& input : inputs) {
    if (input) input.type();  // Throws for a sequence.
  }
  if (code->callback->shapes) {
    op->results = types_from_shape_function(code, inputs);
  } else {
    require(!inputs.empty() && inputs[0],
            "the custom operator needs a shape function, since it has no first input");
    op->results.assign(code->layer.output_count, inputs[0].type());
  }
  op->code = std::move(code);
  return graph.add(std::move(op), inputs);
}

void check_result_count(const char* role, size_t given, const CustomLayer& layer) {
  require(given == layer.output_count, "{} gave {} results, but the layer has {}", role, given,
          layer.output_count);
}

}  // namespace falconet::ops
