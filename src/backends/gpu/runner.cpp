#include "backends/gpu/runner.hpp"

#include <algorithm>

#include "platform/memory.hpp"

namespace falconet::gpu {
namespace {

/// See gather.cl.
struct Status {
  int32_t has_failed;
  int32_t extent;
  int64_t index;
};

using Replacements = std::vector<std::optional<Storage>>;

/// A plan belongs to one session, which runs one at a time, so this may change as it runs.
class Runner {
 public:
  Runner(Layout layout, Device& device, Residents residents, std::vector<size_t> inputs,
         std::vector<size_t> outputs)
      : device_(device.shared_from_this()),
        layout_(std::move(layout)),
        residents_(std::move(residents)),
        input_positions_(std::move(inputs)),
        output_positions_(std::move(outputs)),
        inputs_(layout_.inputs.size(), reinterpret_cast<const std::byte*>(&clear_status)),
        outputs_(layout_.outputs.size(), reinterpret_cast<std::byte*>(&status_)) {
    recording(false);
  }

  void run(const Buffers& buffers) {
    point_at(buffers);
    driver::Recording& recorded = recording(false);
    if (!run_with_imports()) submit(recorded, inputs_, outputs_);
  }

  void run_timed(const Buffers& buffers, std::span<PartTime> times) {
    point_at(buffers);
    driver::Recording& recorded = recording(true);
    submit(recorded, inputs_, outputs_);
    const auto intervals = device_->call([&] { return recorded.times(); });
    for (size_t i = 0; i < times.size(); ++i) {
      times[i] = {intervals[i].start - intervals[0].start, intervals[i].end - intervals[i].start};
    }
  }

 private:
  static constexpr Status clear_status{0, 0, 0};

  void point_at(const Buffers& buffers) {
    for (size_t i = 0; i < input_positions_.size(); ++i)
      inputs_[i] = buffers.inputs[input_positions_[i]];
    for (size_t i = 0; i < output_positions_.size(); ++i)
      outputs_[i] = buffers.outputs[output_positions_[i]];
  }

  Replacements residents_in_place() const {
    Replacements replacements(layout_.blocks.size());
    std::ranges::copy(residents_.places(), replacements.begin());
    return replacements;
  }

  driver::Recording& recording(bool is_timed) {
    auto& recorded = recordings_[is_timed ? 1 : 0][residents_.start_run()];
    if (!recorded) {
      driver::Script script = layout_.script(residents_in_place());
      script.is_timed = is_timed;
      recorded = device_->record(script);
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

  /// An import lasts for one run, as the caller may then free the memory and get the same address
  /// again for other pages. False, with nothing run, if there is nothing to import.
  bool run_with_imports() {
    static const size_t page = platform::page_size();
    // It means recording again, and each command takes about as long as copying 64 KB.
    const size_t least = std::max<size_t>(1 << 20, layout_.commands.size() * (64 << 10));
    Replacements imports;
    const auto import = [&](const Layout::Transfer& it, const std::byte* memory) {
      if (it.size < least || it.size != layout_.blocks[it.block].size) return;
      if (reinterpret_cast<uintptr_t>(memory) % page != 0) return;
      auto storage = device_->import({const_cast<std::byte*>(memory), it.size});
      if (!storage) return;
      if (imports.empty()) imports = residents_in_place();
      imports[it.block] = std::move(storage);
    };
    for (size_t i = 0; i < inputs_.size(); ++i) import(layout_.inputs[i], inputs_[i]);
    for (size_t i = 0; i < outputs_.size(); ++i) import(layout_.outputs[i], outputs_[i]);
    if (imports.empty()) return false;

    const auto not_imported = [&](const auto& transfers, const auto& addresses) {
      std::remove_cvref_t<decltype(addresses)> rest;
      for (size_t i = 0; i < transfers.size(); ++i) {
        if (!imports[transfers[i].block]) rest.push_back(addresses[i]);
      }
      return rest;
    };
    submit(*device_->record(layout_.script(imports)), not_imported(layout_.inputs, inputs_),
           not_imported(layout_.outputs, outputs_));
    return true;
  }

  std::shared_ptr<Device> device_;
  Layout layout_;
  Residents residents_;
  std::vector<size_t> input_positions_;
  std::vector<size_t> output_positions_;
  Status status_{};
  std::vector<const std::byte*> inputs_;
  std::vector<std::byte*> outputs_;
  /// Plain and timed, for each arrangement of the residents.
  std::array<std::map<std::vector<bool>, std::shared_ptr<driver::Recording>>, 2> recordings_;
};

class Partition final : public Kernel {
 public:
  explicit Partition(std::unique_ptr<Runner> runner) : runner_(std::move(runner)) {}

  void run(const Buffers& buffers, int64_t /*task*/) const override { runner_->run(buffers); }
  void run_timed(const Buffers& buffers, std::span<PartTime> times) const override {
    runner_->run_timed(buffers, times);
  }

 private:
  std::unique_ptr<Runner> runner_;
};

}  // namespace

std::unique_ptr<Kernel> make_runner(Layout layout, Device& device, Residents residents,
                                    std::vector<size_t> inputs, std::vector<size_t> outputs) {
  return std::make_unique<Partition>(std::make_unique<Runner>(
      std::move(layout), device, std::move(residents), std::move(inputs), std::move(outputs)));
}

}  // namespace falconet::gpu
