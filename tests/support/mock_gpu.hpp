#pragma once

// A GPU driver that computes nothing and only logs its calls, for tests that need no GPU.

#include <cstdlib>
#include <cstring>

#include "backends/gpu/gpu.hpp"

namespace falconet::testing {

namespace driver = gpu::driver;

/// What the mock driver has been asked to do, and the failures that a test tells it to simulate.
struct MockState {
  int allocations = 0;
  int recordings = 0;
  int registered_imports = 0;
  /// The command list of each submission.
  std::vector<driver::CommandList> submissions;
  size_t largest_buffer = 0;
  bool has_memory = true;
  bool is_lost = false;
  /// The driver won't compile a program whose source holds this text, unless that is empty.
  std::string refused_source;
  std::function<void()> on_submission;

  /// The bytes that have crossed between the host and the device since the last call.
  size_t take_traffic() {
    size_t bytes = 0;
    for (const driver::CommandList& list : std::exchange(submissions, {})) {
      for (const driver::Range& range : list.inputs) bytes += range.size;
      for (const driver::Range& range : list.outputs) bytes += range.size;
    }
    return bytes;
  }
};

class MockDevice final : public driver::Device {
 public:
  explicit MockDevice(MockState& mock) : mock_(mock) {}

  std::unique_ptr<driver::Buffer> allocate(size_t size) override {
    if (!mock_.has_memory) throw std::bad_alloc();
    ++mock_.allocations;
    mock_.largest_buffer = std::max(mock_.largest_buffer, size);
    return std::make_unique<driver::Buffer>();
  }
  std::unique_ptr<driver::Buffer> import(std::span<std::byte> /*memory*/) override {
    return std::make_unique<driver::Buffer>();
  }
  std::unique_ptr<driver::Buffer> import_registered(const driver::Import& /*memory*/) override {
    ++mock_.registered_imports;
    return std::make_unique<driver::Buffer>();
  }
  std::unique_ptr<driver::Program> compile(const std::string& source, int) override {
    if (!mock_.refused_source.empty() && source.find(mock_.refused_source) != source.npos)
      throw std::runtime_error("too many registers");
    return std::make_unique<MockProgram>();
  }
  std::unique_ptr<driver::Program> load(const std::string&, int) override {
    return std::make_unique<MockProgram>();
  }
  std::unique_ptr<driver::Recording> record(const driver::CommandList& list) override {
    ++mock_.recordings;
    return std::make_unique<MockRecording>(mock_, list);
  }

 private:
  struct MockProgram final : driver::Program {
    std::string save() const override { return {}; }
  };

  struct MockRecording final : driver::Recording {
    MockRecording(MockState& mock, driver::CommandList list) : mock(mock), list(std::move(list)) {}
    void submit(size_t index, const std::byte* const* /*inputs*/,
                std::byte* const* outputs) override {
      if (mock.is_lost) throw std::runtime_error("the device was lost");
      driver::CommandList& part = mock.submissions.emplace_back();
      size_t last = 0;
      for (const driver::Command& command : list.commands) {
        if (command.starts_submission) ++last;
        if (last == index) part.commands.push_back(command);
      }
      if (index == 0) part.inputs = list.inputs;
      if (index == last) part.outputs = list.outputs;
      for (const driver::Range& range : part.outputs) std::memset(*outputs++, 0, range.size);
      if (mock.on_submission) mock.on_submission();
    }
    void wait(size_t /*index*/, std::byte* const* /*outputs*/) override {}
    std::vector<driver::Interval> times() override { return {}; }

    MockState& mock;
    driver::CommandList list;
  };

  MockState& mock_;
};

constexpr size_t mock_buffer_limit = 4 << 20;

/// `mock` must outlive the result.
inline std::shared_ptr<gpu::Device> open_mock_gpu(MockState& mock) {
  setenv("FALCONET_CACHE", "", 1);
  const driver::Description description{
      .limits = {mock_buffer_limit, 32 << 10, 8, 256, 65535, true}};
  return std::make_shared<gpu::Device>("mock:0", gpu::Language::glsl, description,
                                       std::make_unique<MockDevice>(mock));
}

}  // namespace falconet::testing
