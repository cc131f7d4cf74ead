// The Builder that a custom operator's composition is given. The operands' shapes are known by
// then, so it keeps no model of its own, and translates each layer straight into the graph.

#include "api/builder.hpp"
#include "ops/callback.hpp"
#include "ops/elementwise/quantise.hpp"
#include "passes/translator.hpp"

namespace falconet {
namespace {

/// While it exists, a composition is being called on this thread.
class ActiveComposition {
 public:
  explicit ActiveComposition(const Composition& composition)
      : composition_(&composition), outer_(innermost) {
    for (const ActiveComposition* it = outer_; it != nullptr; it = it->outer_) {
      require(it->composition_ != composition_, "a composition can't use its own operator");
    }
    innermost = this;
  }
  ActiveComposition(const ActiveComposition&) = delete;
  ActiveComposition& operator=(const ActiveComposition&) = delete;
  ~ActiveComposition() { innermost = outer_; }

 private:
  static inline thread_local const ActiveComposition* innermost = nullptr;

  const Composition* composition_;
  const ActiveComposition* outer_;
};

}  // namespace

Values Builder::Impl::compose(const Composition& composition, const CustomLayer& layer,
                              const Operands& operands) {
  constexpr const char* role = "the custom operator's composition";
  const ActiveComposition active(composition);
  const auto target = std::make_shared<Target>(Target{&operands.graph});
  Builder builder;
  builder.impl_->target_ = target;
  const std::uint64_t id = builder.impl_->id_;
  std::vector<Symbol> inputs;
  for (const Value& x : operands.inputs) {
    inputs.push_back(x ? builder.impl_->new_symbol(text("input_{}", inputs.size()), x) : Symbol());
  }

  std::vector<Symbol> symbols;
  std::exception_ptr failure;
  try {
    symbols = ops::call_application(role, [&] { return composition(builder, inputs, layer); });
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  target->graph = nullptr;  // The application may have moved the Builder elsewhere.
  if (target->stage_cut) std::rethrow_exception(target->stage_cut);
  if (failure) std::rethrow_exception(failure);

  ops::check_result_count(role, symbols.size(), layer);
  Values results;
  for (const Symbol symbol : symbols) {
    require(symbol.builder_ == id,
            "{} gave as result {} no symbol of the Builder that it was given", role,
            results.size());
    results.push_back(ops::dequantise(target->values[symbol.index_]));
  }
  return results;
}

Graph& Builder::Impl::target_graph() const {
  if (target_->graph == nullptr) {
    fail(Error::Kind::invalid_argument, "a composition's Builder can't be used after it returns");
  }
  return *target_->graph;
}

Value Builder::Impl::target_value(Slot slot) const {
  target_graph();
  return target_->values[slot];
}

Symbol Builder::Impl::new_symbol(std::string name, Value value) {
  SlotInfo slot{.name = std::move(name), .type = {value.type().element(), {}}};
  target_->values.push_back(value);
  return new_symbol(std::move(slot), passes::DeclaredShape());
}

Values Builder::Impl::translate_now(const Operator& op) {
  Graph& graph = target_graph();
  Values operands;
  for (const Slot input : op.inputs) {
    operands.push_back(input == no_slot ? Value() : target_value(input));
  }
  try {
    Values no_states;
    if (!target_->stage_cut) return std::get<Translation>(op.action)({graph, operands, no_states});
  } catch (const StageCut&) {
    target_->stage_cut = std::current_exception();
  }
  fail(Error::Kind::cancelled,
       "it needs a value that isn't computed yet, so the composition will be called again");
}

}  // namespace falconet
