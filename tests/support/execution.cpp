#include "support/execution.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "passes/optimise.hpp"
#include "passes/rules.hpp"

namespace falconet::testing {
namespace {

/// Memory between two pages on which any access faults.
class GuardedBuffer {
 public:
  GuardedBuffer(size_t size, bool guard_start)
      : size_(size), mapped_(round_up(static_cast<int64_t>(size), page) + 2 * page) {
    void* memory = mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED, "can't map {} bytes", mapped_);
    base_ = static_cast<std::byte*>(memory);
    data_ = guard_start ? base_ + page : base_ + mapped_ - page - size;
    allow(PROT_READ | PROT_WRITE);
    poison();
  }
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;
  ~GuardedBuffer() { munmap(base_, mapped_); }

  std::byte* data() const { return data_; }
  void poison() const { std::memset(data_, 0xFF, size_); }

  void set_for_good(const Bytes& contents) const {
    require(contents.size() == size_, "{} bytes are given for {}", contents.size(), size_);
    if (size_ > 0) std::memcpy(data_, contents.data(), size_);
    allow(PROT_READ);
  }

 private:
  void allow(int access) const {
    if (size_ == 0) return;  // qemu refuses to protect nothing.
    require(mprotect(base_ + page, mapped_ - 2 * page, access) == 0, "can't protect memory");
  }

  static inline const int64_t page = sysconf(_SC_PAGESIZE);
  size_t size_;
  size_t mapped_;
  std::byte* base_;
  std::byte* data_;
};

/// A buffer for each value, made when it is first asked for.
class Memory {
 public:
  explicit Memory(bool guard_starts) : guard_starts_(guard_starts) {}

  const GuardedBuffer& operator[](Value value) {
    while (value.producer() != nullptr && value.producer()->op->is_view()) {
      value = value.producer()->inputs[0];
    }
    const auto [entry, is_new] =
        buffers_.try_emplace(value.id(), value.type().byte_size(), guard_starts_);
    if (is_new && value.is_constant()) entry->second.set_for_good(value.constant()->bytes());
    return entry->second;
  }

  void run(const Step& step) {
    std::vector<const std::byte*> inputs;
    std::vector<std::byte*> outputs;
    for (const Value& input : step.inputs)
      inputs.push_back(input ? (*this)[input].data() : nullptr);
    for (const Value& output : step.outputs) outputs.push_back((*this)[output].data());
    const GuardedBuffer scratch(round_up(static_cast<int64_t>(step.scratch_size), 64),
                                guard_starts_);
    for (int64_t task = step.tasks; task-- > 0; scratch.poison()) {
      const Buffers buffers{inputs.data(), outputs.data(), scratch.data()};
      if (step.tasks == 1) {
        step.kernel->run(buffers, task);
      } else {
        // An exception would end a worker thread, and so it ends the test too.
        [&]() noexcept { step.kernel->run(buffers, task); }();
      }
    }
  }

 private:
  bool guard_starts_;
  std::map<int, GuardedBuffer> buffers_;
};

}  // namespace

Outcome execute(const Graph& graph, const Backend& backend, const std::vector<Bytes>& inputs,
                const Execution& execution) {
  auto lowered = lower(graph, [&](const Node& node) { return !backend.refusal(node); });
  for (const passes::RewriteRule rule : {passes::fuse_maps, passes::fuse_maps_across_8_bits}) {
    auto fused =
        execution.fuses_maps ? apply_rules(*lowered, Uses(*lowered), std::span(&rule, 1)) : nullptr;
    if (fused) lowered = std::move(fused);
  }
  const Uses uses(*lowered);
  std::vector<std::pair<const Backend*, std::vector<const Node*>>> partitions;
  for (const Node* node : uses.live_nodes()) {
    if (node->op->is_view()) continue;
    const auto reason = backend.refusal(*node);
    if (reason && execution.fallback == nullptr) {
      unsupported("{} refuses {}: {}", backend.name(), node->op->name(), *reason);
    }
    const Backend* place = reason ? execution.fallback : &backend;
    if (partitions.empty() || partitions.back().first != place) partitions.push_back({place, {}});
    partitions.back().second.push_back(node);
  }
  WeightCache weights;
  Memory memory(execution.guard_starts);
  for (size_t i = 0; i < inputs.size(); ++i)
    memory[lowered->inputs().at(i)].set_for_good(inputs[i]);
  Outcome outcome;
  for (const auto& [place, nodes] : partitions) {
    for (const Step& step : place->compile(nodes, {*lowered, uses, weights, execution.threads})) {
      memory.run(step);
      outcome.steps += text("{} in {} tasks\n", step.name, step.tasks);
      for (const StepPart& part : step.parts) outcome.steps += text("  {}\n", part.name);
    }
  }
  for (const Value& output : lowered->outputs) {
    outcome.outputs.push_back(Bytes::copy_of(memory[output].data(), output.type().byte_size()));
  }
  return outcome;
}

}  // namespace falconet::testing
