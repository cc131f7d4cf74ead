#include "backends/gpu/execution/runner.hpp"

#include <algorithm>

#include "backends/gpu/execution/state_memory.hpp"
#include "backends/gpu/execution/submissions.hpp"
#include "base/call_context.hpp"
#include "ops/movement/in_place.hpp"
#include "platform/memory.hpp"

namespace falconet::gpu {
namespace {

/// The buffer in which kernels report bad data.
struct KernelStatus {
  static constexpr int32_t bad_index = 1;
  static constexpr int32_t not_an_append = 2;

  int32_t faults;
  /// These describe the bad index.
  int32_t extent;
  int64_t index;
};

/// For each of a schedule's blocks, the memory that a run uses in its place, if any.
using Replacements = std::vector<std::optional<BufferSlice>>;

/// Submits a schedule, and records it the first time that each form of it is needed. It needs no
/// lock, because a plan belongs to one session, and a session does one run at a time.
class PartitionRunner {
 public:
  PartitionRunner(Schedule schedule, Device& device, RunBindings bindings)
      : device_(device.shared_from_this()),
        schedule_(std::move(schedule)),
        bindings_(std::move(bindings)),
        inputs_(schedule_.inputs.size(), reinterpret_cast<const std::byte*>(&clear_status)),
        outputs_(schedule_.outputs.size(), reinterpret_cast<std::byte*>(&status_)) {
    if (bindings_.residents.empty()) recording(false);
  }

  void run(const Buffers& buffers) {
    bind(buffers);
    if (!run_with_imports()) submit(recording(false), inputs_, outputs_);
  }

  void run_timed(const Buffers& buffers, std::span<PartTime> times) {
    bind(buffers);
    Submissions& recorded = recording(true);
    submit(recorded, inputs_, outputs_);
    const auto intervals = recorded.times();
    for (size_t i = 0; i < times.size(); ++i) {
      times[i] = {intervals[i].start - intervals[0].start, intervals[i].end - intervals[i].start};
    }
  }

 private:
  static constexpr KernelStatus clear_status{0, 0, 0};

  /// A resident's memory in the present run.
  struct BoundResident {
    const StateMemory* memory = nullptr;
    /// How many of its bytes the run fetches for the host.
    size_t fetched = 0;
  };

  void bind(const Buffers& buffers) {
    for (size_t i = 0; i < bindings_.inputs.size(); ++i)
      inputs_[i] = buffers.inputs[bindings_.inputs[i]];
    outputs_.resize(schedule_.outputs.size());
    for (size_t i = 0; i < bindings_.outputs.size(); ++i)
      outputs_[i] = buffers.outputs[bindings_.outputs[i]];
    residents_.clear();
    key_.clear();
    for (const auto& [slot, size, output] : bindings_.residents) {
      const auto* memory = static_cast<const StateMemory*>(buffers.residents[slot]);
      std::byte* const address = output ? buffers.outputs[*output] : nullptr;
      if (address != nullptr) outputs_.push_back(address);
      residents_.push_back({memory, address != nullptr ? size : 0});
      key_.push_back(2 * memory->serial + (address != nullptr ? 1 : 0));
    }
  }

  /// The commands for the present residents. `replacements` has the imports, or is empty.
  driver::CommandList command_list(Replacements replacements) const {
    replacements.resize(schedule_.blocks.size());
    for (size_t i = 0; i < residents_.size(); ++i) replacements[i] = residents_[i].memory->slice;
    driver::CommandList list = schedule_.command_list(replacements);
    for (const auto& [memory, fetched] : residents_) {
      const BufferSlice& slice = memory->slice;
      if (fetched > 0) list.outputs.push_back({slice.buffer.get(), slice.offset, fetched});
    }
    return list;
  }

  Submissions& recording(bool is_timed) {
    auto& recordings = recordings_[is_timed ? 1 : 0];
    if (const auto found = recordings.find(key_); found != recordings.end()) return found->second;
    // A state that is replaced in each run alternates between a few blocks of memory, and a camera
    // has a ring of up to 32 registered buffers. Any more recordings than these are of blocks that
    // have probably been freed.
    constexpr size_t max_recordings = 32;
    if (recordings.size() == max_recordings) recordings.clear();
    driver::CommandList list = command_list({});
    list.is_timed = is_timed;
    return recordings.try_emplace(key_, *device_, std::move(list), schedule_.work).first->second;
  }

  void submit(Submissions& recorded, std::span<const std::byte* const> inputs,
              std::span<std::byte* const> outputs) {
    const size_t completed = recorded.run(inputs.data(), outputs.data());
    if (completed < schedule_.commands.size()) {
      fetch_journals(completed);
      return throw_if_stopped();
    }
    if ((status_.faults & KernelStatus::not_an_append) != 0) throw ops::NotAnAppend();
    if ((status_.faults & KernelStatus::bad_index) == 0) return;
    fail(Error::Kind::invalid_argument, "the index {} is out of range for an axis of extent {}",
         status_.index, status_.extent);
  }

  /// Fetches the journals that the first `completed` commands wrote, so that a run which stopped
  /// there can be undone.
  void fetch_journals(size_t completed) {
    driver::CommandList list;
    std::vector<std::byte*> addresses;
    for (const auto& [output, command] : schedule_.journals) {
      if (command >= completed) continue;
      const auto [block, size] = schedule_.outputs[output];
      const BufferSlice& slice = schedule_.blocks[block];
      list.outputs.push_back({slice.buffer.get(), slice.offset, size});
      addresses.push_back(outputs_[output]);
    }
    if (!addresses.empty()) device_->run_once(list, nullptr, addresses.data());
  }

  /// Runs with the large, page-aligned tensors imported rather than copied. Returns false, having
  /// run nothing, if no tensor can be imported.
  ///
  /// An import lasts for only one run, because the caller may then free the memory, and later be
  /// given the same address for other pages.
  bool run_with_imports() {
    // `fetch_journals` expects them in the arena.
    if (!schedule_.journals.empty()) return false;
    static const size_t page = platform::page_size();
    // Importing means recording the commands again, and recording one takes about as long as
    // copying 64 KB. So a smaller tensor than this is cheaper to copy.
    const size_t least = std::max<size_t>(1 << 20, schedule_.commands.size() * (64 << 10));
    Replacements imports;
    const auto import = [&](const Schedule::Transfer& it, const std::byte* memory) {
      if (it.size < least || it.size != schedule_.blocks[it.block].size) return;
      if (reinterpret_cast<uintptr_t>(memory) % page != 0) return;
      auto storage = device_->import({const_cast<std::byte*>(memory), it.size});
      if (!storage) return;
      imports.resize(schedule_.blocks.size());
      imports[it.block] = std::move(storage);
    };
    for (size_t i = 0; i < inputs_.size(); ++i) import(schedule_.inputs[i], inputs_[i]);
    for (size_t i = 0; i < schedule_.outputs.size(); ++i) import(schedule_.outputs[i], outputs_[i]);
    if (imports.empty()) return false;

    const auto not_imported = [&](const auto& transfers, const auto& addresses) {
      std::remove_cvref_t<decltype(addresses)> rest;
      for (size_t i = 0; i < addresses.size(); ++i) {
        if (i >= transfers.size() || !imports[transfers[i].block]) rest.push_back(addresses[i]);
      }
      return rest;
    };
    Submissions once(*device_, command_list(imports), schedule_.work);
    submit(once, not_imported(schedule_.inputs, inputs_),
           not_imported(schedule_.outputs, outputs_));
    return true;
  }

  std::shared_ptr<Device> device_;
  Schedule schedule_;
  RunBindings bindings_;
  KernelStatus status_{};
  /// The host's address for each of the schedule's transfers. All start as the address of a status,
  /// and `bind` overwrites those that are tensors. So the extra input, if there is one, clears the
  /// status on the device, and the extra output reads it into `status_`. The residents that the run
  /// fetches follow those outputs.
  std::vector<const std::byte*> inputs_;
  std::vector<std::byte*> outputs_;
  std::vector<BoundResident> residents_;
  /// Identifies `residents_`.
  std::vector<std::uint64_t> key_;
  /// The untimed recordings and the timed ones.
  std::array<std::map<std::vector<std::uint64_t>, Submissions>, 2> recordings_;
};

/// Adapts the runner, whose state changes, to the const interface of Kernel.
class PartitionKernel final : public Kernel {
 public:
  explicit PartitionKernel(std::unique_ptr<PartitionRunner> runner) : runner_(std::move(runner)) {}

  void run(const Buffers& buffers, int64_t /*task*/) const override { runner_->run(buffers); }
  void run_timed(const Buffers& buffers, std::span<PartTime> times) const override {
    runner_->run_timed(buffers, times);
  }

 private:
  std::unique_ptr<PartitionRunner> runner_;
};

}  // namespace

std::unique_ptr<Kernel> make_runner(Schedule schedule, Device& device, RunBindings bindings) {
  return std::make_unique<PartitionKernel>(
      std::make_unique<PartitionRunner>(std::move(schedule), device, std::move(bindings)));
}

}  // namespace falconet::gpu
