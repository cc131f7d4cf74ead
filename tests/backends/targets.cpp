#include <cstdlib>

#include "backends/trial.hpp"
#include "ops/linear/contraction.hpp"
#include "support/execution.hpp"

namespace falconet::testing {
namespace {

/// The name of the target that an emulated CPU should get. Only that one is then tested.
const char* const expected_target = std::getenv("FALCONET_TEST_TARGET");

TEST(Target, HasTheKernelsMeantForTheCpu) {
  if (expected_target == nullptr) GTEST_SKIP() << "FALCONET_TEST_TARGET isn't set.";
  const std::string name = expected_target;
  Trial trial(0);
  ops::MatMul op;
  op.output = trial.quantised(DType::int8);
  const Type matrix{trial.quantised(DType::int8), {16, 16}};
  trial.graph.outputs = {trial.graph.apply(
      op, {trial.input(matrix), trial.constant(matrix, trial.tensor(matrix)), {}, {}})};
  const auto backend = make_backend("cpu");
  const bool is_plain = name == "neon";
  const std::string microkernel = is_plain ? "i16" : name == "neon-i8mm" ? "i8-i8mm" : "i8-sdot";
  EXPECT_EQ(execute(trial.graph, *backend, trial.inputs).steps,
            text("gemm {} {} in 1 tasks\n", microkernel, name));
  EXPECT_EQ(backend->supports(Precision::fp16), !is_plain);
}

}  // namespace

std::vector<cpu::Target> targets_under_test() {
  return expected_target != nullptr ? std::vector{cpu::default_target()} : cpu::supported_targets();
}

}  // namespace falconet::testing
