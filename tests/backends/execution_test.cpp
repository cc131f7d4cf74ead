// The suite relies on stray accesses faulting, so that is tested too.

#include "support/execution.hpp"

#include "backends/trial.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace falconet::testing {
namespace {

/// Whatever the node, it copies one byte from a chosen place in the input to one in the output.
class StrayBackend final : public Backend {
 public:
  StrayBackend(int from, int to) : stray_(from, to) {}

  std::string_view name() const override { return "stray"; }
  std::optional<std::string> refusal(const Node& /*node*/) const override { return std::nullopt; }
  std::vector<Step> compile(std::span<const Node* const> partition,
                            const CompileContext& /*context*/) const override {
    std::vector<Step> steps;
    steps.push_back({"stray",
                     {},
                     partition[0]->inputs,
                     partition[0]->outputs,
                     std::make_unique<Stray>(stray_)});
    return steps;
  }

 private:
  struct Stray final : Kernel {
    Stray(int from, int to) : from(from), to(to) {}
    void run(const Buffers& buffers, int64_t /*task*/) const override {
      buffers.outputs[0][to] = buffers.inputs[0][from];
    }

    int from;
    int to;
  };

  Stray stray_;
};

TEST(ExecutionDeathTest, AnAccessOutsideATensorFaults) {
  Trial trial(0);
  trial.graph.outputs = {ops::map(ops::Scalar::neg, {trial.input({DType::int8, {5}})})};
  const auto run = [&](int from, int to, bool guard_starts) {
    return execute(trial.graph, StrayBackend(from, to), trial.inputs, {1, guard_starts});
  };
  EXPECT_EQ(run(4, 0, false).outputs[0].data()[0], trial.inputs[0].data()[4]);
  EXPECT_DEATH(run(5, 0, false), "");
  EXPECT_DEATH(run(0, 5, false), "");
  EXPECT_DEATH(run(-1, 0, true), "");
}

}  // namespace
}  // namespace falconet::testing
