// What the GPU backend asks of its driver, and what it does when that fails.

#include <gmock/gmock.h>

#include <bit>

#include "backends/gpu/dispatch.hpp"
#include "backends/trial.hpp"
#include "base/call_context.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/in_place.hpp"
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
    uploads = std::exchange(mock.submissions, {}).size();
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
  /// The submissions that compiling made.
  size_t uploads = 0;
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
  EXPECT_EQ(mock.submissions.at(0).commands.size() + mock.submissions.at(1).commands.size(), 3);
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

TEST_F(OnAMockGpu, RunningOutOfMemoryFallsBackAndLeavesTheDeviceUsable) {
  mock.has_memory = false;
  compile({dense(input({8, 16}))});
  run();
  EXPECT_TRUE(mock.submissions.empty());
  EXPECT_THAT(notices(), HasSubstr("ran out of memory"));
  EXPECT_TRUE(device->is_usable());
}

TEST_F(OnAMockGpu, OnlyTheNodeWhoseKernelIsRefusedFallsBack) {
  mock.refused_source = gpu::kernel_file("map.cl");
  const Value x = input({512, 512});
  compile({dense(x), x * 2.0});
  run();
  EXPECT_EQ(mock.submissions.at(0).commands.size(), 1);
  EXPECT_THAT(notices(), HasSubstr("too many registers"));
}

TEST_F(OnAMockGpu, WeightsShareOneSubmission) {
  compile({dense(dense(dense(input({8, 16}))))});
  EXPECT_EQ(uploads, 1);
}

TEST_F(OnAMockGpu, ALongRunIsCutAndCanBeCancelledBetweenSubmissions) {
  compile({dense(input({1000, 1000}))});
  run();
  ASSERT_EQ(mock.submissions.size(), 3);
  int32_t next_group = 0;
  for (const driver::CommandList& submission : mock.submissions) {
    const driver::Command& command = submission.commands.at(0);
    EXPECT_EQ(command.parameters.end()[-2], next_group);
    next_group += static_cast<int32_t>(command.groups);
    EXPECT_EQ(command.parameters.back(), next_group);
  }

  std::atomic<bool> is_cancelled = false;
  mock.on_submission = [&] { is_cancelled = true; };
  mock.submissions.clear();
  const auto budget = std::make_shared<Budget>();
  const CallContext context(budget, {.cancel_flag = &is_cancelled});
  EXPECT_THAT(error_of([&] { run(); }), HasSubstr("cancelled"));
  EXPECT_EQ(mock.submissions.size(), 1);
}

TEST_F(OnAMockGpu, ACancelledRunFetchesTheJournalOfWhatItOverwrote) {
  const Value at = trial.input({DType::int64, {1}});
  const Values results = trial.graph.add(std::make_shared<const ops::Overwrite>(),
                                         {input({1000, 1000}), at, input({1, 1000})});
  compile({dense(results[0]), results[1]});
  std::atomic<bool> is_cancelled = false;
  mock.on_submission = [&] { is_cancelled = true; };
  const auto budget = std::make_shared<Budget>();
  const CallContext context(budget, {.cancel_flag = &is_cancelled});
  EXPECT_THAT(error_of([&] { run(); }), HasSubstr("cancelled"));
  ASSERT_EQ(mock.submissions.size(), 2);
  ASSERT_EQ(mock.submissions[1].outputs.size(), 1);
  EXPECT_EQ(mock.submissions[1].outputs[0].size, results[1].type().byte_size());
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
