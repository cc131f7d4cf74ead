// Sizes at which a GPU's loops and grids reach their limits.

#include "backends/trial.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::testing {
namespace {

TEST(Long, SumsOfProducts) {
  hold_against_reference({.absolute = 5e-3}, [](Trial& trial) {
    const int64_t depth = trial.between(70000, 131072);
    return Values{ops::matmul(trial.input({DType::float32, {1, depth}}),
                              trial.input({DType::float32, {depth, 1}}))};
  });
}

TEST(Long, Lines) {
  hold_against_reference({.relative = 1e-4}, [](Trial& trial) {
    const Value x =
        trial.input({DType::float32, {trial.between(70000, 90000), trial.extent(2)}}, 0, 1);
    return Values{ops::reduce(ops::Reduction::mean, x, {0}, false), ops::softmax(x, 0),
                  ops::arg_reduce(ops::Reduction::arg_max, x, 0, false)};
  });
}

}  // namespace
}  // namespace falconet::testing
