#include "runtime/decoder_transforms.hpp"

#include <algorithm>
#include <mutex>
#include <set>

#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/movement.hpp"
#include "ops/movement/widen_cache.hpp"
#include "passes/match.hpp"
#include "runtime/api_call.hpp"
#include "runtime/model.hpp"

namespace falconet {
namespace {

/// Positions among a region's inputs, or among its outputs.
using PortSet = std::set<size_t>;

/// An operator of one input and one output, which is put at some of a region's ports.
struct PortAdapter {
  const char* kind;
  Value (*apply)(Value);
};

/// A branch that depends on data is a stage of its own, and no rewrite crosses from one stage to
/// another. So adapters go inside branches, down to this depth. The limit matters because branches
/// may share a region, which is copied for each of them.
constexpr int max_adapted_depth = 3;

/// Returns the operator, whose output is a new slot of the region.
Operator adapter_for(Region& region, Slot slot, const PortAdapter& adapter) {
  region.slots.push_back({});
  return {region.slots[slot].name,
          adapter.kind,
          {slot},
          {static_cast<Slot>(region.slots.size() - 1)},
          [apply = adapter.apply](const Operands& it) { return Values{apply(it.inputs[0])}; }};
}

/// Each reader gets an adapter of its own, just before it, so that the two are in one stage.
SharedRegion with_adapted_inputs(const Region& source, const PortSet& ports,
                                 const PortAdapter& adapter, int depth = 0) {
  const auto region = std::make_shared<Region>(source);
  std::set<Slot> slots;
  for (const size_t port : ports) slots.insert(source.inputs.at(port));
  slots.erase(no_slot);
  region->operators.clear();
  const auto adapt = [&](Slot& slot) {
    slot = region->operators.emplace_back(adapter_for(*region, slot, adapter)).outputs[0];
  };
  for (Operator op : source.operators) {
    If* const branches = depth < max_adapted_depth ? std::get_if<If>(&op.action) : nullptr;
    PortSet arguments;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      if (!slots.contains(op.inputs[i])) continue;
      if (branches != nullptr && i > 0) {
        arguments.insert(i - 1);
      } else {
        adapt(op.inputs[i]);
      }
    }
    if (!arguments.empty()) {
      for (SharedRegion* body : {&branches->then_body, &branches->else_body}) {
        *body = with_adapted_inputs(**body, arguments, adapter, depth + 1);
      }
    }
    region->operators.push_back(std::move(op));
  }
  for (Slot& output : region->outputs) {
    if (slots.contains(output)) adapt(output);
  }
  return region;
}

/// Each adapter comes just after the operator whose result it reads, so that the two are in one
/// stage.
SharedRegion with_adapted_outputs(const Region& source, const PortSet& ports,
                                  const PortAdapter& adapter, int depth = 0) {
  const auto region = std::make_shared<Region>(source);
  std::map<Slot, int> reads;
  for (const Slot slot : source.outputs) ++reads[slot];
  for (const Operator& op : source.operators) {
    for (const Slot slot : op.inputs) ++reads[slot];
  }
  std::multimap<Slot, size_t> waiting;
  for (const size_t port : ports) waiting.emplace(source.outputs.at(port), port);
  waiting.erase(no_slot);
  region->operators.clear();
  const auto adapt = [&](Slot slot, size_t port) {
    region->outputs[port] =
        region->operators.emplace_back(adapter_for(*region, slot, adapter)).outputs[0];
  };
  for (const Operator& op : source.operators) {
    const size_t position = region->operators.size();
    region->operators.push_back(op);
    const bool enters = depth < max_adapted_depth && std::holds_alternative<If>(op.action);
    PortSet results;
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      while (const auto found = waiting.extract(op.outputs[i])) {
        if (enters && reads[found.key()] == 1) {
          results.insert(i);
        } else {
          adapt(found.key(), found.mapped());
        }
      }
    }
    if (results.empty()) continue;
    If& branches = std::get<If>(region->operators[position].action);
    for (SharedRegion* body : {&branches.then_body, &branches.else_body}) {
      *body = with_adapted_outputs(**body, results, adapter, depth + 1);
    }
  }
  // What is left are inputs and constants.
  for (const auto& [slot, port] : waiting) adapt(slot, port);
  return region;
}

Value last_position_of(Value logits) {
  require(logits.rank() == 3, "it must be [batch, tokens, vocabulary]");
  return logits.dim(1) == 0 ? logits : ops::slice(logits, 1, {logits.dim(1) - 1, 1});
}

Value widened_cache(Value cache) { return cache.graph().apply(ops::WidenCache(), {cache}); }

/// Views stay last, because a stage passes on what is behind them without a copy.
Value narrowed_cache(Value cache) {
  const Value stored = passes::behind_views(cache);
  return ops::reshape(passes::made_by<ops::WidenCache>(stored) ? passes::input_of(stored)
                                                               : ops::cast(stored, DType::float16),
                      cache.shape());
}

using CacheTies = std::map<std::string, std::string>;

/// A signature may have only one side of a tie, as one that fills a cache from nothing does.
ImportedModel narrow_caches_of(ImportedModel source, const CacheTies& ties) {
  const auto narrow = [](std::vector<Port>& ports, const std::string& name, PortSet& narrowed) {
    auto port = std::ranges::find(ports, name, [](const Port& it) { return it.info.name; });
    if (port == ports.end()) port = std::ranges::find(ports, name, &Port::alias);
    if (port == ports.end() || port->info.dtype != DType::float32) return;
    port->info.dtype = DType::float16;
    narrowed.insert(port - ports.begin());
  };
  PortSet inputs;
  PortSet outputs;
  for (const auto& [input, output] : ties) {
    narrow(source.inputs, input, inputs);
    narrow(source.outputs, output, outputs);
  }
  source.main = with_adapted_inputs(*source.main, inputs, {"WidenCache", widened_cache});
  source.main = with_adapted_outputs(*source.main, outputs, {"NarrowCache", narrowed_cache});
  return source;
}

/// ImportedModel::import_signature for a model whose caches were narrowed.
class NarrowedSignatures {
 public:
  NarrowedSignatures(std::function<ImportedModel(const std::string&)> import, CacheTies ties)
      : import_(std::move(import)), ties_(std::move(ties)) {}

  ImportedModel operator()(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    if (!imported_.contains(name)) imported_.emplace(name, narrow_caches_of(import_(name), ties_));
    return imported_.at(name);
  }

 private:
  std::function<ImportedModel(const std::string&)> import_;
  CacheTies ties_;
  std::mutex mutex_;
  std::map<std::string, ImportedModel> imported_;
};

}  // namespace

Model with_last_position(const Model& model, size_t output) {
  return within(model.impl()->budget, [&] {
    ImportedModel source = runnable(model).impl()->source;
    TensorInfo& info = source.outputs.at(output).info;
    if (info.shape && info.shape->size() != 3) {
      fail(Error::Kind::invalid_argument,
           "output '{}' has the shape {}, but must be [batch, tokens, vocabulary]", info.name,
           *info.shape);
    }
    if (info.shape) (*info.shape)[1] = 1;
    source.main = with_adapted_outputs(*source.main, {output}, {"LastPosition", last_position_of});
    return derived_model(*model.impl(), std::move(source));
  });
}

Model with_float16_caches(const Model& model, const CacheTies& ties) {
  return within(model.impl()->budget, [&] {
    CacheTies wide;
    for (const auto& [input, output] : ties) {
      if (model.inputs()[model.input_index(input)].dtype == DType::float32 &&
          model.outputs()[model.output_index(output)].dtype == DType::float32) {
        wide.emplace(input, output);
      }
    }
    if (wide.empty()) return model;
    ImportedModel source = narrow_caches_of(runnable(model).impl()->source, wide);
    if (source.import_signature) {
      source.import_signature = [signatures = std::make_shared<NarrowedSignatures>(
                                     source.import_signature, wide)](const std::string& name) {
        return (*signatures)(name);
      };
    }
    return derived_model(*model.impl(), std::move(source));
  });
}

}  // namespace falconet
