#include "backends/gpu/lowering/dispatch_builder.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "backends/gpu/execution/submissions.hpp"
#include "backends/gpu/lowering/epilogue.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace falconet::gpu {
namespace {

Digest tuning_key_of(const Dispatch& dispatch) {
  return Digest()
      .mix("variant")
      .mix(dispatch.macros)
      .mix(std::as_bytes(std::span(dispatch.parameters)));
}

}  // namespace

DispatchBuilder::DispatchBuilder(std::span<const Node* const> partition,
                                 const CompileContext& context, Device& device,
                                 const driver::Limits& limits, const VariantSelector& choose)
    : context(context),
      device(device),
      limits(limits),
      partition_(partition),
      choose_(choose),
      pending_(partition.begin(), partition.end()) {}

std::vector<Dispatch> DispatchBuilder::build(void (*lower)(const Node&, DispatchBuilder&)) {
  std::vector<Dispatch> ordered;
  for (const Node* node : partition_) {
    if (pending_.erase(node) != 0) {
      lowering_ = last_fused_ = node;
      lower(*node, *this);
      deferred_[last_fused_] = std::exchange(made_, {});
    }
    if (auto due = deferred_.extract(node))
      std::ranges::move(due.mapped(), std::back_inserter(ordered));
  }
  return ordered;
}

std::pair<const Node*, Value> DispatchBuilder::following_map(Value value) const {
  const Node* reader = context.uses.sole_reader(value);
  while (reader != nullptr && reader->op->is_view() &&
         reader->outputs[0].dtype() == value.dtype()) {
    value = reader->outputs[0];
    reader = context.uses.sole_reader(value);
  }
  const bool suits = pending_.contains(reader) && reader->as<ops::Map>() != nullptr &&
                     reader->outputs[0].size() == value.size();
  return {suits ? reader : nullptr, value};
}

void DispatchBuilder::add_with_maps(Dispatch dispatch, const Node& node,
                                    const std::vector<Variant>& variants) {
  const Digest tuning_key = tuning_key_of(dispatch);
  const bool is_map = node.as<ops::Map>() != nullptr;
  Value result = node.outputs[0];
  Epilogue epilogue(dispatch, is_map ? DType::int32 : result.dtype(), *this);
  if (is_map) epilogue.add(node, {});
  // A longer chain would save little memory traffic, and would make a program that no other node
  // could share.
  constexpr int max_maps = 4;
  for (int maps = 0; maps < max_maps; ++maps) {
    const auto [map, chained_input] = following_map(result);
    if (map == nullptr || !epilogue.has_room_for(*map, chained_input)) break;
    epilogue.add(*map, chained_input);
    for (const std::string_view origin : map->origins) {
      if (std::ranges::count(dispatch.origins, origin) == 0) dispatch.origins.push_back(origin);
    }
    pending_.erase(map);
    last_fused_ = map;
    result = map->outputs[0];
  }
  epilogue.store_into(result);
  push(std::move(dispatch), tuning_key, variants);
}

void DispatchBuilder::add(Dispatch dispatch, Value result, const std::vector<Variant>& variants) {
  const Digest tuning_key = tuning_key_of(dispatch);
  Epilogue(dispatch, result.dtype(), *this).store_into(result);
  push(std::move(dispatch), tuning_key, variants);
}

void DispatchBuilder::add_raw(Dispatch dispatch, Value result, DType dtype,
                              const std::vector<Variant>& variants) {
  const Digest tuning_key = tuning_key_of(dispatch);
  dispatch.write_result(result, dtype);
  push(std::move(dispatch), tuning_key, variants);
}

void DispatchBuilder::push(Dispatch dispatch, const Digest& tuning_key,
                           const std::vector<Variant>& variants) {
  for (Operand& operand : dispatch.operands) {
    if (!operand.value || !operand.value.is_constant()) continue;
    const Constant& constant = *operand.value.constant();
    operand.storage = upload(constant.digest(), [&] { return constant.bytes(); });
  }
  if (limits.has_narrow_stores && size_of(dispatch.operands[0].dtype) < 4)
    dispatch.define("NARROW_STORES", 1);
  dispatch.node = lowering_;
  dispatch.work = estimated_work(*lowering_);
  const size_t choice = variants.size() > 1 ? choose_(dispatch, tuning_key, variants) : 0;
  dispatch = apply_first_viable(dispatch, variants, choice);
  made_.push_back(std::move(dispatch));
}

Dispatch DispatchBuilder::apply_first_viable(const Dispatch& dispatch,
                                             const std::vector<Variant>& variants, size_t choice) {
  const auto applied = [&](size_t index) {
    Dispatch trial = dispatch;
    variants[index].apply(trial);
    if (variants.size() > 1) trial.name += " " + variants[index].name;
    return trial;
  };
  const auto known_obstacle = [&](const Dispatch& trial) {
    const CompiledProgram* compiled = device.find_compiled(trial.source(device).key);
    return compiled != nullptr ? trial.obstacle(*compiled) : std::nullopt;
  };
  Dispatch chosen = applied(choice);
  const auto obstacle = known_obstacle(chosen);
  if (!obstacle) return chosen;
  for (size_t index = 0; index < variants.size(); ++index) {
    Dispatch other = applied(index);
    if (known_obstacle(other)) continue;
    substitutions.insert(text("{}; another variant is used", *obstacle));
    return other;
  }
  failures.emplace(lowering_, *obstacle);
  return chosen;
}

int DispatchBuilder::group_size() const {
  return static_cast<int>(std::bit_floor<unsigned>(std::min(limits.threads, 128)));
}

std::vector<Variant> DispatchBuilder::one_thread_per_item(int64_t items,
                                                          bool is_worth_tuning) const {
  std::vector<Variant> variants;
  for (const int threads : {group_size(), 32, 64, 256}) {
    if (!variants.empty() &&
        (!is_worth_tuning || threads > limits.threads || threads == group_size()))
      continue;
    variants.push_back({text("in groups of {}", threads),
                        [=](Dispatch& it) { it.launch(ceil_div(items, threads), threads); }});
  }
  return variants;
}

std::shared_ptr<const BufferSlice> DispatchBuilder::upload(Digest key,
                                                           const std::function<Bytes()>& make) {
  return context.weights.get<BufferSlice>(key.mix("storage").mix(device.identity),
                                          [&] { return device.upload(make()); });
}

std::shared_ptr<const BufferSlice> DispatchBuilder::upload(std::span<const std::byte> bytes) {
  return upload(Digest().mix("table").mix(bytes),
                [&] { return Bytes::copy_of(bytes.data(), bytes.size()); });
}

void DispatchBuilder::add_table(Dispatch& dispatch, std::vector<int32_t> words) {
  if (words.empty()) words.push_back(0);
  dispatch.add({"table", DType::int32, {}, upload(std::as_bytes(std::span(words)))});
}

Value DispatchBuilder::status() {
  if (!status_) status_ = context.graph.temporary({DType::int32, {4}});
  return status_;
}

}  // namespace falconet::gpu
