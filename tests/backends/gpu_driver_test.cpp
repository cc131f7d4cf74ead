// What the GPU backend asks of its driver, and what it does when that fails. The driver here is a
// mock that only logs its calls, so these tests need no GPU.

#include <gmock/gmock.h>

#include "backends/gpu/gpu.hpp"
#include "backends/trial.hpp"
#include "backends/variable.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/reduction/reduction.hpp"
#include "runtime/plan/executable.hpp"
#include "support/errors.hpp"

namespace falconet::testing {
namespace {

namespace driver = gpu::driver;
using ops::operator+;
using ops::operator*;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// What the mock driver has been asked to do, and the failures that a test tells it to simulate.
struct MockState {
  int allocations = 0;
  int recordings = 0;
  /// The command list of each submission.
  std::vector<driver::CommandList> submissions;
  size_t largest_buffer = 0;
  bool has_memory = true;
  bool is_lost = false;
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
  std::unique_ptr<driver::Program> compile(const std::string&, int) override {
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
    void run(const std::byte* const* /*inputs*/, std::byte* const* outputs) override {
      if (mock.is_lost) throw std::runtime_error("the device was lost");
      mock.submissions.push_back(list);
      for (const driver::Range& range : list.outputs) std::memset(*outputs++, 0, range.size);
    }
    std::vector<driver::Interval> times() override { return {}; }

    MockState& mock;
    driver::CommandList list;
  };

  MockState& mock_;
};

class OnAMockGpu : public ::testing::Test {
 protected:
  static constexpr size_t buffer_limit = 4 << 20;

  Value input(const Shape& shape) { return trial.input({DType::float32, shape}); }

  Value dense(Value x) {
    const Type type{DType::float32, {x.dim(1), x.dim(1)}};
    return ops::matmul(x, trial.constant(type, trial.tensor(type)));
  }

  /// An op that the GPU lacks, which therefore falls back to the CPU.
  Value scan(Value x) { return trial.graph.apply(ops::Scan(), {x}); }

  void compile(Values outputs, std::span<Carried> carried = {}) {
    setenv("FALCONET_CACHE", "", 1);
    driver::Description description{.limits = {buffer_limit, 32 << 10, 8, 256, 65535, true}};
    device = std::make_shared<gpu::Device>("mock:0", gpu::Language::glsl, description,
                                           std::make_unique<MockDevice>(mock));
    std::vector<std::unique_ptr<Backend>> backends;
    backends.push_back(make_gpu_backend(device));
    backends.push_back(make_backend("cpu"));
    trial.graph.outputs = std::move(outputs);
    placement.emplace(std::move(backends));
    executable.emplace(trial.graph, *placement, weights, workspace, carried);
    mock.submissions.clear();
    for (const Value& output : trial.graph.outputs)
      results.push_back(Bytes::zeros(output.type().byte_size()));
  }

  void run() {
    const auto addresses_of = [](const std::vector<Bytes>& tensors) {
      std::vector<std::byte*> addresses;
      for (const Bytes& tensor : tensors) addresses.push_back(tensor.data());
      return addresses;
    };
    executable->run(addresses_of(trial.inputs), addresses_of(results), workspace);
  }

  std::string notices() {
    std::string lines;
    for (const std::string& line : placement->take_notices()) lines += line + "\n";
    return lines;
  }

  MockState mock;
  Trial trial{0};
  std::shared_ptr<gpu::Device> device;
  std::optional<Placement> placement;
  WeightCache weights;
  Workspace workspace{1};
  std::optional<Executable> executable;
  std::vector<Bytes> results;
};

TEST_F(OnAMockGpu, ARunIsOneSubmissionWithBarriersOnlyWhereDataFlows) {
  const Value x = input({8, 16});
  const Value left = dense(x);
  const Value right = dense(x);
  compile({dense(left), dense(right) + 1.0});
  const MockState before = mock;
  run();
  run();
  EXPECT_EQ(mock.allocations, before.allocations);
  EXPECT_EQ(mock.recordings, before.recordings);
  ASSERT_EQ(mock.submissions.size(), 2);
  std::vector<bool> waits;
  for (const driver::Command& command : mock.submissions[0].commands)
    waits.push_back(command.waits);
  EXPECT_THAT(waits, ElementsAre(false, false, true, false));
  EXPECT_EQ(mock.submissions[0].inputs.size(), 1);
  EXPECT_EQ(device->programs_compiled(), 2);
}

TEST_F(OnAMockGpu, BranchesThatFallBackShareTheirSubmissions) {
  const Value x = input({256, 256});
  Values outputs;
  for (int branch = 0; branch < 3; ++branch) outputs.push_back(dense(scan(dense(x))));
  compile(outputs);
  run();
  EXPECT_EQ(mock.submissions.size(), 2);
}

TEST_F(OnAMockGpu, APartitionTooSmallForItsTransfersGoesToTheCpu) {
  compile({scan(scan(dense(input({256, 256}))) * 2.0)});
  run();
  EXPECT_EQ(mock.submissions.size(), 1);
  EXPECT_THAT(notices(), HasSubstr("transfers would cost more"));
}

TEST_F(OnAMockGpu, NoBufferPassesTheLimit) {
  const Value x = input({4096, 192});
  compile({dense(x), dense(x), dense(x), input({2 << 20}) * 2.0});
  run();
  EXPECT_EQ(mock.submissions.at(0).commands.size(), 3);
  EXPECT_LE(mock.largest_buffer, buffer_limit);
  EXPECT_THAT(notices(), HasSubstr("beyond the buffer limit"));
}

TEST_F(OnAMockGpu, ALargeBufferThatStartsAPageIsNotCopied) {
  constexpr size_t size = 2 << 20;
  constexpr size_t page = 64 << 10;
  compile({input({size / 4}) * 2.0});
  const Bytes room = Bytes::zeros(size + 2 * page);
  const size_t start = page - reinterpret_cast<uintptr_t>(room.data()) % page;
  for (const size_t offset : {start, start + 64}) {
    trial.inputs[0] = room.slice(offset, size);
    run();
    EXPECT_EQ(mock.submissions.back().inputs.size(), offset == start ? 0 : 1);
  }
}

TEST_F(OnAMockGpu, AVariableIsTransferredOnlyWhenTheHostAsks) {
  Variable variable({DType::float32, {8, 16}});
  const Value before = input({8, 16});
  const Value after = before + dense(input({8, 16}));
  Carried carried{&variable, before, after};
  compile({after, ops::reduce(ops::Reduction::sum, after, {0, 1}, false)}, {&carried, 1});
  ASSERT_TRUE(carried.stays_on_device);
  for (int step = 0; step < 4; ++step) {
    run();
    variable.commit();
  }
  ASSERT_EQ(mock.submissions.size(), 4);
  for (const driver::CommandList& list : mock.submissions) {
    EXPECT_EQ(list.inputs.size() + list.outputs.size(), 2);
  }
  variable.read();
  variable.read();
  EXPECT_EQ(mock.submissions.size(), 5);
}

TEST_F(OnAMockGpu, RunningOutOfMemoryIsAnErrorThatLeavesTheDeviceUsable) {
  mock.has_memory = false;
  EXPECT_THAT(error_of([&] { compile({dense(input({8, 16}))}); }), HasSubstr("ran out of memory"));
  EXPECT_TRUE(device->is_usable());
}

TEST_F(OnAMockGpu, ALostDeviceIsAnErrorOfItsOwnKind) {
  compile({dense(input({8, 16}))});
  mock.is_lost = true;
  try {
    run();
    ADD_FAILURE() << "It ran.";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), Error::Kind::device);
    EXPECT_THAT(error.what(), HasSubstr("the device was lost"));
  }
  EXPECT_FALSE(device->is_usable());
}

}  // namespace
}  // namespace falconet::testing
