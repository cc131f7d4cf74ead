// What an audio callback relies on: a repeated run allocates nothing and makes no system call.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "runtime/allocations.hpp"
#include "runtime/ports.hpp"
#include "runtime/sources.hpp"

namespace falconet::testing {
namespace {

struct Scenario {
  std::string name;
  Model model;
  std::vector<Tensor> inputs;
  SessionOptions options;
};

std::vector<Scenario> scenarios() {
  return {{"cut", non_zeros_plus_one(), {floats({0, 1, 2})}},
          {"loop", doubling_loop(), {integer(50), floats({1, 2})}},
          {"state", running_sum(), {floats({1, 2})}},
          {"tie", tied_sum(), {Tensor(DType::float32, {3, 2})}, {.state = {{"total", "y0"}}}}};
}

int allocations_in_runs(Session& session, const std::vector<Tensor>& inputs,
                        std::vector<Tensor>& outputs, int runs = 5) {
  return allocations_in([&] {
    for (int i = 0; i < runs; ++i) session.run(inputs, outputs);
  });
}

class RealTime : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!can_count_allocations()) GTEST_SKIP() << "a sanitizer has replaced the allocator";
  }
};

TEST_F(RealTime, ARunAfterTheFirstAllocatesNothing) {
  for (const auto& [name, model, inputs, options] : scenarios()) {
    Session session(model, options);
    std::vector<Tensor> outputs(session.outputs().size());
    EXPECT_GT(allocations_in_runs(session, inputs, outputs, 1), 0) << name;
    EXPECT_EQ(allocations_in_runs(session, inputs, outputs), 0) << name;
  }
}

TEST_F(RealTime, NorDoShapesThatTakeTurns) {
  Session session(doubling_loop());
  const std::vector<Tensor> inputs[] = {{integer(3), floats({1})},
                                        {integer(9), floats(Numbers(300))}};
  std::vector<Tensor> outputs[] = {session.prepare_for(inputs[0]), session.prepare_for(inputs[1])};
  for (const int i : {0, 1, 0}) EXPECT_EQ(allocations_in_runs(session, inputs[i], outputs[i]), 0);
}

TEST_F(RealTime, PrepareCoversResetAndUnalignedBuffers) {
  for (const auto& [name, model, inputs, options] : scenarios()) {
    Session session(model, options);
    std::vector<Bytes> memory;
    const auto unaligned = [&](std::vector<Tensor> tensors) {
      for (Tensor& tensor : tensors) {
        std::byte* const data =
            memory.emplace_back(Bytes::allocate(tensor.byte_size() + 1)).data() + 1;
        std::memcpy(data, tensor.data(), tensor.byte_size());
        tensor = Tensor::view(data, tensor.dtype(), tensor.shape());
      }
      return tensors;
    };
    std::vector<Tensor> outputs = unaligned(session.prepare_for(inputs));
    EXPECT_EQ(allocations_in_runs(session, unaligned(inputs), outputs), 0) << name;
    EXPECT_EQ(allocations_in([&] { session.reset(); }), 0) << name;
    EXPECT_EQ(allocations_in_runs(session, inputs, outputs), 0) << name;
  }
}

TEST_F(RealTime, PrepareCoversAStateThatChangesShape) {
  RegionMaker main;
  const Translation difference = [](const Operands& operands) {
    return Values{operands.inputs[0] - std::exchange(operands.states[0], operands.inputs[0])};
  };
  Session session(model_of(main.finish(main.add("difference", {main.input()}, 1, difference)),
                           {vector_named("x")}, {state_of({0})}));
  std::vector<Tensor> outputs = session.prepare({{100}});
  EXPECT_EQ(allocations_in_runs(session, {floats(Numbers(100))}, outputs), 0);
}

TEST_F(RealTime, RealModelsAllocateNothingOncePrepared) {
  const std::filesystem::path folder = "../shared/models";
  if (!exists(folder)) GTEST_SKIP() << folder << " is absent";
  for (const char* file :
       {"mlperf_kws_int8.tflite", "mlperf_resnet_float.tflite", "gtcrn_stream.onnx",
        "microwakeword_okay_nabu_int8.tflite", "tflm_mnist_lstm_int8.tflite"}) {
    Session session(Model(folder / file), {.threads = 2});
    std::vector<Tensor> inputs;
    for (const TensorInfo& info : session.inputs())
      inputs.emplace_back(info.dtype, default_shape(info));
    std::vector<Tensor> outputs = session.prepare_for(inputs);
    EXPECT_EQ(allocations_in_runs(session, inputs, outputs, 2), 0) << file;
  }
}

enum class Calls : std::uint8_t { none, some, unknown };

/// Runs `action` in a child that any system call but its exit kills.
Calls system_calls_in(const std::function<void()>& set_up, const std::function<void()>& action) {
  const pid_t child = fork();
  if (child == 0) {
    set_up();
    sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL)};
    const sock_fprog filter{std::size(rules), rules};
    prctl(PR_SET_DUMPABLE, 0);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) _exit(1);
    action();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  if (!WIFEXITED(status)) return Calls::some;
  return WEXITSTATUS(status) == 0 ? Calls::none : Calls::unknown;
}

TEST_F(RealTime, APreparedRunOnOneThreadMakesNoSystemCall) {
  const Calls control = system_calls_in([] {}, [] { getppid(); });
  if (control == Calls::unknown) GTEST_SKIP() << "this system has no seccomp filters";
  ASSERT_EQ(control, Calls::some);
  for (Scenario& scenario : scenarios()) {
    scenario.options.threads = 1;
    Session session(scenario.model, scenario.options);
    std::vector<Tensor> outputs;
    const auto prepare = [&] { outputs = session.prepare_for(scenario.inputs); };
    const auto run = [&] {
      for (int i = 0; i < 5; ++i) session.run(scenario.inputs, outputs);
    };
    EXPECT_EQ(system_calls_in(prepare, run), Calls::none) << scenario.name;
  }
}

}  // namespace
}  // namespace falconet::testing
