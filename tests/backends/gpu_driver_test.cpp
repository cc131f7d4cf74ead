// What the GPU backend asks of its driver, and what it does when that fails.

#include <gmock/gmock.h>

#include <bit>

#include "backends/gpu/dispatch.hpp"
#include "backends/trial.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/reduction/reduction.hpp"
#include "runtime/plan/executable.hpp"
#include "support/errors.hpp"
#include "support/mock_gpu.hpp"

namespace falconet::testing {
namespace {

using ops::operator+;
using ops::operator*;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(GpuDivision, IsExactUpToTheLargestIndex) {
  Dice dice(0);
  for (int trial = 0; trial < 2000; ++trial) {
    const int64_t divisor = dice.between(1, (int64_t{2} << trial % 31) - 1);
    const uint64_t reciprocal = static_cast<uint32_t>(gpu::reciprocal_of(divisor));
    const int64_t multiple = INT32_MAX / divisor * divisor;
    for (const uint64_t n : {divisor - 1, divisor, multiple - 1, multiple, int64_t{INT32_MAX}}) {
      ASSERT_EQ(n * reciprocal >> (31 + std::bit_width<uint64_t>(divisor - 1)), n / divisor);
    }
  }
}

class OnAMockGpu : public ::testing::Test {
 protected:
  Value input(const Shape& shape) { return trial.input({DType::float32, shape}); }

  Value dense(Value x) {
    const Type type{DType::float32, {x.dim(1), x.dim(1)}};
    return ops::matmul(x, trial.constant(type, trial.tensor(type)));
  }

  /// An op that the GPU lacks, which therefore falls back to the CPU.
  Value scan(Value x) { return trial.graph.apply(ops::Scan(), {x}); }

  void compile(Values outputs) {
    device = open_mock_gpu(mock);
    std::vector<std::unique_ptr<Backend>> backends;
    backends.push_back(make_gpu_backend(device));
    backends.push_back(make_backend("cpu"));
    trial.graph.outputs = std::move(outputs);
    placement.emplace(std::move(backends));
    executable.emplace(trial.graph, *placement, weights, workspace);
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
  EXPECT_LE(mock.largest_buffer, mock_buffer_limit);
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
