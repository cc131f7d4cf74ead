#include "backends/gpu/execution/runner.hpp"

#include <algorithm>

#include "platform/memory.hpp"

namespace falconet::gpu {
namespace {

/// The buffer in which gather.cl reports an index that is out of range.
struct GatherStatus {
  int32_t has_failed;
  int32_t extent;
  int64_t index;
};

/// For each of a schedule's blocks, the memory that a run uses in its place, if any.
using Replacements = std::vector<std::optional<BufferSlice>>;

/// Submits a schedule, and records it the first time that each form of it is needed. It needs no
/// lock, because a plan belongs to one session, and a session does one run at a time.
class PartitionRunner {
 public:
  PartitionRunner(Schedule schedule, Device& device, ResidentVariables residents,
                  std::vector<size_t> inputs, std::vector<size_t> outputs)
      : device_(device.shared_from_this()),
        schedule_(std::move(schedule)),
        residents_(std::move(residents)),
        input_positions_(std::move(inputs)),
        output_positions_(std::move(outputs)),
        inputs_(schedule_.inputs.size(), reinterpret_cast<const std::byte*>(&clear_status)),
        outputs_(schedule_.outputs.size(), reinterpret_cast<std::byte*>(&status_)) {
    recording(false);
  }

  void run(const Buffers& buffers) {
    bind_host_buffers(buffers);
    driver::Recording& recorded = recording(false);
    if (!run_with_imports()) submit(recorded, inputs_, outputs_);
  }

  void run_timed(const Buffers& buffers, std::span<PartTime> times) {
    bind_host_buffers(buffers);
    driver::Recording& recorded = recording(true);
    submit(recorded, inputs_, outputs_);
    const auto intervals = device_->call([&] { return recorded.times(); });
    for (size_t i = 0; i < times.size(); ++i) {
      times[i] = {intervals[i].start - intervals[0].start, intervals[i].end - intervals[i].start};
    }
  }

 private:
  static constexpr GatherStatus clear_status{0, 0, 0};

  void bind_host_buffers(const Buffers& buffers) {
    for (size_t i = 0; i < input_positions_.size(); ++i)
      inputs_[i] = buffers.inputs[input_positions_[i]];
    for (size_t i = 0; i < output_positions_.size(); ++i)
      outputs_[i] = buffers.outputs[output_positions_[i]];
  }

  Replacements residents_in_place() const {
    Replacements replacements(schedule_.blocks.size());
    std::ranges::copy(residents_.buffers_for_run(), replacements.begin());
    return replacements;
  }

  driver::Recording& recording(bool is_timed) {
    auto& recorded = recordings_[is_timed ? 1 : 0][residents_.start_run()];
    if (!recorded) {
      driver::CommandList list = schedule_.command_list(residents_in_place());
      list.is_timed = is_timed;
      recorded = device_->record(list);
    }
    return *recorded;
  }

  void submit(driver::Recording& recorded, std::span<const std::byte* const> inputs,
              std::span<std::byte* const> outputs) {
    device_->call([&] { recorded.run(inputs.data(), outputs.data()); });
    if (status_.has_failed == 0) return;
    fail(Error::Kind::invalid_argument, "the index {} is out of range for an axis of extent {}",
         status_.index, status_.extent);
  }

  /// Runs with the large, page-aligned tensors imported rather than copied. Returns false, having
  /// run nothing, if no tensor can be imported.
  ///
  /// An import lasts for only one run, because the caller may then free the memory, and later be
  /// given the same address for other pages.
  bool run_with_imports() {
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
      if (imports.empty()) imports = residents_in_place();
      imports[it.block] = std::move(storage);
    };
    for (size_t i = 0; i < inputs_.size(); ++i) import(schedule_.inputs[i], inputs_[i]);
    for (size_t i = 0; i < outputs_.size(); ++i) import(schedule_.outputs[i], outputs_[i]);
    if (imports.empty()) return false;

    const auto not_imported = [&](const auto& transfers, const auto& addresses) {
      std::remove_cvref_t<decltype(addresses)> rest;
      for (size_t i = 0; i < transfers.size(); ++i) {
        if (!imports[transfers[i].block]) rest.push_back(addresses[i]);
      }
      return rest;
    };
    submit(*device_->record(schedule_.command_list(imports)),
           not_imported(schedule_.inputs, inputs_), not_imported(schedule_.outputs, outputs_));
    return true;
  }

  std::shared_ptr<Device> device_;
  Schedule schedule_;
  ResidentVariables residents_;
  std::vector<size_t> input_positions_;
  std::vector<size_t> output_positions_;
  GatherStatus status_{};
  /// The host's address for each of the schedule's transfers. All start as the address of a gather
  /// status, and `bind_host_buffers` overwrites those that are tensors. So the extra input, if
  /// there is one, clears the status on the device, and the extra output reads it into `status_`.
  std::vector<const std::byte*> inputs_;
  std::vector<std::byte*> outputs_;
  /// The untimed recordings and the timed ones, each keyed by which buffer of each resident
  /// variable is the present one.
  std::array<std::map<std::vector<bool>, std::shared_ptr<driver::Recording>>, 2> recordings_;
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

std::unique_ptr<Kernel> make_runner(Schedule schedule, Device& device, ResidentVariables residents,
                                    std::vector<size_t> inputs, std::vector<size_t> outputs) {
  return std::make_unique<PartitionKernel>(std::make_unique<PartitionRunner>(
      std::move(schedule), device, std::move(residents), std::move(inputs), std::move(outputs)));
}

}  // namespace falconet::gpu
