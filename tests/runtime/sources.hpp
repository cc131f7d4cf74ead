#pragma once

// Models written in code, for the runtime's tests.

#include <gmock/gmock.h>

#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/movement.hpp"
#include "runtime/session.hpp"
#include "support/errors.hpp"

namespace falconet::testing {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ops::operator+;
using ops::operator-;
using ops::operator*;

using Slots = std::vector<Slot>;
using Numbers = std::vector<double>;

class RegionMaker {
 public:
  Slot input();
  Slot constant(const Numbers& numbers, Type type);
  Slots add(std::string name, Slots inputs, int outputs, decltype(Operator::action) action);
  /// An operator with one output and no use for the states.
  Slot apply(std::string name, Slots inputs, std::function<Value(const Values&)> function);
  SharedRegion finish(Slots outputs);

 private:
  Slot new_slot();

  Region region_;
};

/// A region of one operator.
SharedRegion region_of(int inputs, std::function<Value(const Values&)> function);

/// The outputs are called y0, y1 and so on, and are declared float32 of any shape.
Model model_of(SharedRegion main, const std::vector<TensorInfo>& inputs,
               std::vector<StateInfo> states = {}, SharedRegion initialiser = nullptr);

/// A state that starts as these float32 numbers.
StateInfo state_of(const Numbers& numbers);

Tensor tensor_of(const Numbers& numbers, DType dtype, Shape shape);
inline Tensor floats(const Numbers& numbers) {
  return tensor_of(numbers, DType::float32, {std::ssize(numbers)});
}
inline Tensor integer(double number) { return tensor_of({number}, DType::int64, {}); }
Numbers numbers_of(const Tensor& tensor);

/// Declarations: a float32 vector of any length, and an int64 scalar.
inline TensorInfo vector_named(std::string name) {
  return {std::move(name), DType::float32, Shape{-1}};
}
inline TensorInfo integer_named(std::string name) {
  return {std::move(name), DType::int64, Shape{}};
}

inline size_t plan_count(const Session& session) { return session.impl().executor.plans.size(); }

/// (n, x) -> x doubled n times, and x as it was before each doubling.
Model doubling_loop();

/// x -> the sum of every x so far, which is a state that starts as two zeros.
Model running_sum();

/// (x, total) -> x + total, on [batch, 2] tensors that don't broadcast.
Model tied_sum();

/// x -> the elements of x that aren't zero, plus one.
Model non_zeros_plus_one();

}  // namespace falconet::testing
