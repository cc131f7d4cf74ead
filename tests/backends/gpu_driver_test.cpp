// What the GPU backend asks of its driver, and what it does when that fails. The driver here only
// takes notes, so these need no GPU.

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

struct Notes {
  int allocations = 0;
  int recordings = 0;
  /// The script of each submission.
  std::vector<driver::Script> submissions;
  size_t largest_buffer = 0;
  bool has_memory = true;
  bool is_lost = false;
};

class NoteTaker final : public driver::Device {
 public:
  explicit NoteTaker(Notes& notes) : notes_(notes) {}

  std::unique_ptr<driver::Buffer> allocate(size_t size) override {
    if (!notes_.has_memory) throw std::bad_alloc();
    ++notes_.allocations;
    notes_.largest_buffer = std::max(notes_.largest_buffer, size);
    return std::make_unique<driver::Buffer>();
  }
  std::unique_ptr<driver::Buffer> import(std::span<std::byte> /*memory*/) override {
    return std::make_unique<driver::Buffer>();
  }
  std::unique_ptr<driver::Program> compile(const std::string&, int) override {
    return std::make_unique<Nothing>();
  }
  std::unique_ptr<driver::Program> load(const std::string&, int) override {
    return std::make_unique<Nothing>();
  }
  std::unique_ptr<driver::Recording> record(const driver::Script& script) override {
    ++notes_.recordings;
    return std::make_unique<Noted>(notes_, script);
  }

 private:
  struct Nothing final : driver::Program {
    std::string save() const override { return {}; }
  };

  struct Noted final : driver::Recording {
    Noted(Notes& notes, driver::Script script) : notes(notes), script(std::move(script)) {}
    void run(const std::byte* const* /*inputs*/, std::byte* const* outputs) override {
      if (notes.is_lost) throw std::runtime_error("the device was lost");
      notes.submissions.push_back(script);
      for (const driver::Range& range : script.outputs) std::memset(*outputs++, 0, range.size);
    }
    std::vector<driver::Interval> times() override { return {}; }

    Notes& notes;
    driver::Script script;
  };

  Notes& notes_;
};

class OnANotedGpu : public ::testing::Test {
 protected:
  static constexpr size_t buffer_limit = 4 << 20;

  Value input(const Shape& shape) { return trial.input({DType::float32, shape}); }

  Value dense(Value x) {
    const Type type{DType::float32, {x.dim(1), x.dim(1)}};
    return ops::matmul(x, trial.constant(type, trial.tensor(type)));
  }

  Value scan(Value x) { return trial.graph.apply(ops::Scan(), {x}); }

  void compile(Values outputs, std::span<Carried> carried = {}) {
    setenv("FALCONET_CACHE", "", 1);
    driver::Description description{.limits = {buffer_limit, 32 << 10, 8, 256, 65535, true}};
    device = std::make_shared<gpu::Device>("noted:0", gpu::Language::glsl, description,
                                           std::make_unique<NoteTaker>(notes));
    std::vector<std::unique_ptr<Backend>> backends;
    backends.push_back(make_gpu_backend(device));
    backends.push_back(make_backend("cpu"));
    trial.graph.outputs = std::move(outputs);
    placement.emplace(std::move(backends));
    program.emplace(trial.graph, *placement, weights, workspace, carried);
    notes.submissions.clear();
    for (const Value& output : trial.graph.outputs)
      results.push_back(Bytes::zeros(output.type().byte_size()));
  }

  void run() {
    const auto addresses_of = [](const std::vector<Bytes>& tensors) {
      std::vector<std::byte*> addresses;
      for (const Bytes& tensor : tensors) addresses.push_back(tensor.data());
      return addresses;
    };
    program->run(addresses_of(trial.inputs), addresses_of(results), workspace);
  }

  std::string notices() {
    std::string lines;
    for (const std::string& line : placement->take_notices()) lines += line + "\n";
    return lines;
  }

  Notes notes;
  Trial trial{0};
  std::shared_ptr<gpu::Device> device;
  std::optional<Placement> placement;
  WeightCache weights;
  Workspace workspace{1};
  std::optional<Executable> program;
  std::vector<Bytes> results;
};

TEST_F(OnANotedGpu, ARunIsOneSubmissionWithBarriersOnlyWhereDataFlows) {
  const Value x = input({8, 16});
  const Value left = dense(x);
  const Value right = dense(x);
  compile({dense(left), dense(right) + 1.0});
  const Notes before = notes;
  run();
  run();
  EXPECT_EQ(notes.allocations, before.allocations);
  EXPECT_EQ(notes.recordings, before.recordings);
  ASSERT_EQ(notes.submissions.size(), 2);
  std::vector<bool> waits;
  for (const driver::Command& command : notes.submissions[0].commands)
    waits.push_back(command.waits);
  EXPECT_THAT(waits, ElementsAre(false, false, true, false));
  EXPECT_EQ(notes.submissions[0].inputs.size(), 1);
  EXPECT_EQ(device->programs_compiled(), 2);
}

TEST_F(OnANotedGpu, BranchesThatFallBackShareTheirTrips) {
  const Value x = input({256, 256});
  Values outputs;
  for (int branch = 0; branch < 3; ++branch) outputs.push_back(dense(scan(dense(x))));
  compile(outputs);
  run();
  EXPECT_EQ(notes.submissions.size(), 2);
}

TEST_F(OnANotedGpu, AnIslandTooSmallForItsTransfersGoesToTheCpu) {
  compile({scan(scan(dense(input({256, 256}))) * 2.0)});
  run();
  EXPECT_EQ(notes.submissions.size(), 1);
  EXPECT_THAT(notices(), HasSubstr("transfers would cost more"));
}

TEST_F(OnANotedGpu, NoBufferPassesTheLimit) {
  const Value x = input({4096, 192});
  compile({dense(x), dense(x), dense(x), input({2 << 20}) * 2.0});
  run();
  EXPECT_EQ(notes.submissions.at(0).commands.size(), 3);
  EXPECT_LE(notes.largest_buffer, buffer_limit);
  EXPECT_THAT(notices(), HasSubstr("beyond the buffer limit"));
}

TEST_F(OnANotedGpu, ALargeBufferThatStartsAPageIsNotCopied) {
  constexpr size_t size = 2 << 20;
  constexpr size_t page = 64 << 10;
  compile({input({size / 4}) * 2.0});
  const Bytes room = Bytes::zeros(size + 2 * page);
  const size_t start = page - reinterpret_cast<uintptr_t>(room.data()) % page;
  for (const size_t offset : {start, start + 64}) {
    trial.inputs[0] = room.slice(offset, size);
    run();
    EXPECT_EQ(notes.submissions.back().inputs.size(), offset == start ? 0 : 1);
  }
}

TEST_F(OnANotedGpu, AVariableTravelsOnlyWhenTheHostAsks) {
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
  ASSERT_EQ(notes.submissions.size(), 4);
  for (const driver::Script& script : notes.submissions) {
    EXPECT_EQ(script.inputs.size() + script.outputs.size(), 2);
  }
  variable.read();
  variable.read();
  EXPECT_EQ(notes.submissions.size(), 5);
}

TEST_F(OnANotedGpu, RunningOutOfMemoryIsAnErrorThatLeavesTheDeviceUsable) {
  notes.has_memory = false;
  EXPECT_THAT(error_of([&] { compile({dense(input({8, 16}))}); }), HasSubstr("ran out of memory"));
  EXPECT_TRUE(device->is_usable());
}

TEST_F(OnANotedGpu, ALostDeviceIsAnErrorOfItsOwnKind) {
  compile({dense(input({8, 16}))});
  notes.is_lost = true;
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
