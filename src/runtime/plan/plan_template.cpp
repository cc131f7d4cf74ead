#include "runtime/plan/plan_template.hpp"

#include <algorithm>

#include "backends/backend.hpp"
#include "ir/shape_tensor.hpp"
#include "runtime/plan/plan_cache.hpp"

namespace falconet {
namespace {

/// Bounds on the cache's memory. A stage needs several templates where its graph differs between
/// ranges of sizes, as for a prompt and for one token.
constexpr size_t max_templates = 16;
constexpr size_t max_families = 1024;

/// After this many requests in a row that no template served, the user is told why. Tracing is
/// slower than plain planning, so from then on only one request in this many is traced.
constexpr int patience = 12;

bool has_parameters_within(const ValueType& value) {
  return value.kind == ValueType::Kind::constant && value.type.size() <= ShapeTensor::max_size &&
         value.type.dtype != DType::complex64;
}

/// Everything that the plan depends on, other than the parameters.
std::string family_key(const StageRequest& request, std::string_view options_key) {
  PlanKey key;
  key.start(*request.start.region);
  key.add(std::as_bytes(std::span(options_key)));
  key.add(std::as_bytes(std::span(&request.start.next_operator, 1)));
  key.add(std::as_bytes(std::span(request.start.slots)));
  key.add(std::as_bytes(std::span(request.state_arguments)));
  for (const auto* values : {&request.arguments, &request.start.answers}) {
    for (ValueType value : *values) {
      if (value.kind == ValueType::Kind::tensor) std::ranges::fill(value.type.shape, 0);
      if (has_parameters_within(value)) value.constant = nullptr;
      key.add(value);
    }
  }
  return std::string(key.view());
}

ValueType bind_value_type(ValueType value, const SymbolValues& values) {
  for (SymInt& extent : value.type.shape) extent = values(extent);
  if (value.words.empty()) return value;
  for (SymInt& word : value.words) word = values(word);
  value.constant = Constant::stored(elements_of(value.type, value.words));
  value.words.clear();
  return value;
}

}  // namespace

Shape StageRequest::parameters() const {
  Shape numbers;
  for (const auto* values : {&arguments, &start.answers}) {
    for (const ValueType& value : *values) {
      if (value.kind == ValueType::Kind::tensor) {
        numbers.insert(numbers.end(), value.type.shape.begin(), value.type.shape.end());
      } else if (has_parameters_within(value)) {
        std::ranges::copy(words_of(value.type, value.constant->bytes()),
                          std::back_inserter(numbers));
      }
    }
  }
  return numbers;
}

std::vector<bool> StageRequest::writable_inputs(const StageTerminator& terminator) const {
  std::vector<bool> is_writable(arguments.size());
  for (const int argument : state_arguments) is_writable[argument] = true;
  // An argument that the stage passes on has to stay as it is.
  for (const StageResult& result : terminator.results) {
    if (result.argument >= 0) is_writable[result.argument] = false;
  }
  std::vector<bool> inputs;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].kind == ValueType::Kind::tensor) inputs.push_back(is_writable[i]);
  }
  return inputs;
}

Residency StageRequest::residency(const StageTerminator& terminator) const {
  Residency marks;
  const std::vector<StageResult>& results = terminator.results;
  const bool ends_run = depth == 0 && terminator.kind == StageTerminator::Kind::finished;
  for (const size_t i : registered_outputs) {
    if (ends_run && results[i].output >= 0) marks.registered_outputs.push_back(results[i].output);
  }
  if (resident_arguments.empty()) return marks;
  for (int i = 0; i < std::ssize(arguments); ++i) {
    if (arguments[i].kind != ValueType::Kind::tensor) continue;
    marks.inputs.push_back(std::ranges::binary_search(resident_arguments, i));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const bool is_answer =
        terminator.kind == StageTerminator::Kind::read && i + 1 == results.size();
    const bool is_state = i + states >= results.size() || std::ranges::count(tied_outputs, i) > 0;
    if (results[i].output < 0 || is_answer || (ends_run && !is_state)) continue;
    marks.outputs.resize(std::max<size_t>(marks.outputs.size(), results[i].output + 1));
    marks.outputs[results[i].output] = true;
  }
  return marks;
}

PlanTemplate::PlanTemplate(StageRequest request, const std::vector<bool>& varies,
                           OptimiseOptions options) {
  // Parameters that are equal now share a symbol, as all the caches of a decoder do. Extents of 0
  // and 1 stay plain: they change how tensors broadcast, so nearly every op would guard them.
  std::map<int64_t, SymInt> symbols;
  for (const int64_t number : request.parameters()) {
    if (!varies[parameters_.size()] || number == 0 || number == 1) {
      parameters_.push_back(number);
      continue;
    }
    const auto [entry, is_new] = symbols.try_emplace(number);
    if (is_new) {
      entry->second = trace_.symbol(number);
      symbol_sources_.push_back(parameters_.size());
    }
    parameters_.push_back(entry->second);
  }
  auto next = parameters_.begin();
  for (auto* values : {&request.arguments, &request.start.answers}) {
    for (ValueType& value : *values) {
      if (value.kind == ValueType::Kind::tensor) {
        for (SymInt& extent : value.type.shape) extent = *next++;
      } else if (has_parameters_within(value)) {
        value.words.assign(next, next + value.type.size().hint());
        next += std::ssize(value.words);
      }
    }
  }

  Stage stage = specialise(request.start, request.arguments, request.states, request.depth,
                           evaluate, &trace_);
  terminator_ = std::move(stage.terminator);
  graphs_ = passes::split_off_shape_graph(*stage.graph);

  // A backend judges a node by its plain extents. It judges again for each shape, so its answers
  // here need no guards.
  const auto unguarded = [this](std::function<bool(const Node&)>& judge) {
    judge = [this, judge](const Node& node) {
      trace_.ignores_guards = true;
      const bool answer = judge(node);
      trace_.ignores_guards = false;
      return answer;
    };
  };
  options.writable_inputs = request.writable_inputs(terminator_);
  unguarded(options.keeps_whole);
  unguarded(options.may_reduce);
  graphs_.data_graph = optimise(*graphs_.data_graph, options);
  graphs_ = passes::split_again(std::move(graphs_), options.keeps_whole);
}

bool PlanTemplate::accepts(const Shape& parameters, SymbolValues& values,
                           std::string* reason) const {
  Shape symbols;
  for (const size_t source : symbol_sources_) symbols.push_back(parameters[source]);
  if (!trace_.evaluate(symbols, values, reason)) return false;
  if (std::ranges::equal(parameters_, parameters, {}, std::cref(values))) return true;
  if (reason != nullptr) *reason = "its sizes keep changing in new combinations";
  return false;
}

StageTerminator PlanTemplate::terminator(const SymbolValues& values) const {
  StageTerminator bound = terminator_;
  for (StageResult& result : bound.results) {
    const ValueType& value = *result.value_type;
    if (value.words.empty() && !value.type.shape.is_symbolic()) continue;
    result.value_type = std::make_shared<const ValueType>(bind_value_type(value, values));
  }
  for (ValueType& answer : bound.next.answers) answer = bind_value_type(answer, values);
  return bound;
}

TemplateCache::Found TemplateCache::find_or_make(const StageRequest& request,
                                                 const OptimiseOptions& options,
                                                 std::string_view options_key) {
  Found found;
  if (!std::ranges::all_of(request.start.answers, has_parameters_within)) return found;
  const Shape parameters = request.parameters();
  std::string key = family_key(request, options_key);

  std::unique_lock lock(mutex_);
  if (families_.size() >= max_families && !families_.contains(key)) families_.clear();
  std::shared_ptr<Family>& entry = families_[std::move(key)];
  if (!entry)
    entry = std::make_shared<Family>(Family{parameters, std::vector<bool>(parameters.size())});
  const std::shared_ptr<Family> family = entry;
  if (parameters == family->first_parameters && family->templates.empty()) return found;

  std::list<SharedTemplate>& templates = family->templates;
  const auto serving = std::ranges::find_if(
      templates, [&](const SharedTemplate& it) { return it->accepts(parameters, found.values); });
  if (serving != templates.end()) {
    templates.splice(templates.begin(), templates, serving);
    family->misses = 0;
    found.plan_template = templates.front();
    return found;
  }
  if (++family->misses >= patience && !templates.empty()) {
    templates.front()->accepts(parameters, found.values, &found.churn);
    if (family->misses % patience != 0) return found;
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i] != family->first_parameters[i]) family->varies[i] = true;
  }
  const std::vector<bool> varies = family->varies;

  // Tracing takes long, and other sessions may have templates that serve them meanwhile.
  lock.unlock();
  const SharedTemplate made = std::make_shared<const PlanTemplate>(request, varies, options);
  if (!made->accepts(parameters, found.values)) return found;
  found.plan_template = made;
  found.is_new = true;
  lock.lock();
  templates.push_front(made);
  if (templates.size() > max_templates) templates.pop_back();
  return found;
}

}  // namespace falconet
