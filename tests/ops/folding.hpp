#pragma once

#include <gmock/gmock.h>

#include <numeric>

#include "backends/backend.hpp"
#include "support/errors.hpp"

namespace falconet::ops {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Numbers = std::vector<int64_t>;

/// On constants a graph folds every op, so that results can be read at once.
class Folding : public ::testing::Test {
 protected:
  /// 0, 1, 2 and so on.
  Value counting(const Shape& shape, const ElementType& element = {DType::int32}) {
    Numbers numbers(element_count(shape));
    std::iota(numbers.begin(), numbers.end(), 0);
    return graph.integers(numbers, {element, shape});
  }
  Value list(const Numbers& numbers, const ElementType& element = {DType::int64}) {
    return graph.integers(numbers, {element, {std::ssize(numbers)}});
  }
  Value reals(const std::vector<double>& numbers) {
    return graph.reals(numbers, {DType::float32, {std::ssize(numbers)}});
  }
  Value unknown(const Shape& shape, const ElementType& element = {}) {
    return graph.input({element, shape});
  }

  Graph graph{evaluate};
};

}  // namespace falconet::ops
