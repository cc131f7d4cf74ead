#include "ops/movement/movement.hpp"

#include <gmock/gmock.h>

#include "backends/trial.hpp"
#include "ops/linear/resize.hpp"
#include "ops/movement/blocks.hpp"
#include "ops/movement/indexing.hpp"
#include "support/errors.hpp"
#include "support/execution.hpp"

namespace falconet::testing {
namespace {

using enum DType;

/// One result for each size of element.
void hold_for_each_size(const std::function<Value(Trial&, DType)>& build) {
  hold_against_reference(exact, [&](Trial& trial) {
    Values results;
    for (const DType dtype : {int8, int16, float32, int64}) results.push_back(build(trial, dtype));
    return results;
  });
}

Value any_tensor(Trial& trial, DType dtype, int least_rank = 1) {
  const int rank = static_cast<int>(trial.between(least_rank, 5));
  return trial.input({dtype, trial.shape(rank, trial.pick({300, 5000, 100000}))});
}

TEST(Copy, Transposes) {
  hold_for_each_size([](Trial& trial, DType dtype) {
    const Value x = any_tensor(trial, dtype, 2);
    std::vector<int64_t> order;
    for (int axis = 0; axis < x.rank(); ++axis)
      order.insert(order.begin() + trial.between(0, axis), axis);
    return ops::transpose(x, order);
  });
}

TEST(Copy, ChangesOfLayout) {
  hold_for_each_size([](Trial& trial, DType dtype) {
    const int64_t channels = trial.chance(0.5) ? trial.between(2, 4) : trial.between(5, 70);
    const int64_t batch = trial.between(1, 2);
    const int64_t pixels = trial.between(1, 1500);
    return trial.chance(0.5) ? ops::channels_last(trial.input({dtype, {batch, channels, pixels}}))
                             : ops::channels_first(trial.input({dtype, {batch, pixels, channels}}));
  });
}

TEST(Copy, Slices) {
  hold_for_each_size([](Trial& trial, DType dtype) {
    const Value x = any_tensor(trial, dtype);
    std::vector<ops::Range> ranges;
    for (const int64_t extent : x.shape()) {
      const int64_t step = trial.pick({1, 1, 1, 2, 2, 3, -1, -2});
      const int64_t most = ceil_div(extent, std::abs(step));
      const int64_t count = trial.chance(0.5) ? most : trial.between(1, most);
      const int64_t span = (count - 1) * std::abs(step);
      ranges.push_back({trial.between(0, extent - 1 - span) + (step < 0 ? span : 0), count, step});
    }
    return ops::slice(x, ranges);
  });
}

TEST(Copy, Concatenations) {
  hold_for_each_size([](Trial& trial, DType dtype) {
    Shape shape = trial.shape(trial.pick({1, 2, 4}), 2000);
    const int64_t axis = trial.between(0, std::ssize(shape) - 1);
    Values parts;
    for (int64_t i = trial.between(2, 5); i > 0; --i) {
      shape[axis] = trial.extent(70);
      parts.push_back(trial.input({dtype, shape}));
    }
    return ops::concat(parts, axis);
  });
}

TEST(Copy, Padding) {
  hold_for_each_size([](Trial& trial, DType dtype) {
    using enum ops::PadMode;
    const Value x = trial.input({dtype, trial.shape(trial.pick({1, 2, 4}), 30000)});
    Shape before;
    Shape after;
    for (const int64_t extent : x.shape()) {
      before.push_back(std::min<int64_t>(extent - 1, trial.pick({0, 0, 1, 4})));
      after.push_back(std::min<int64_t>(extent - 1, trial.pick({0, 1, 2, 20})));
    }
    const ops::PadMode mode = trial.pick({constant, constant, edge, reflect, symmetric, wrap});
    return ops::pad(x, before, after, mode, mode == constant ? trial.input({dtype, {}}) : Value());
  });
}

TEST(Copy, Broadcasts) {
  hold_for_each_size([](Trial& trial, DType dtype) {
    const Shape target = trial.shape(trial.pick({1, 2, 4}), 100000);
    Shape shape = target;
    for (int64_t& extent : shape) extent = trial.chance(0.5) ? 1 : extent;
    return ops::broadcast(trial.input({dtype, shape}), target);
  });
}

TEST(Copy, DepthToSpace) {
  hold_for_each_size([](Trial& trial, DType dtype) {
    const int64_t block = trial.between(2, 4);
    const Shape shape{1, trial.extent(20), trial.extent(40), block * block * trial.extent(16)};
    return ops::depth_to_space(trial.input({dtype, shape}), block, trial.chance(0.5));
  });
}

TEST(Gather, AnyAxis) {
  hold_for_each_size([](Trial& trial, DType dtype) {
    const Value x = trial.input({dtype, trial.shape(trial.pick({1, 2, 3, 4}), 5000)});
    const int64_t axis = trial.between(0, x.rank() - 1);
    const int64_t batch_axes = trial.chance(0.3) ? trial.between(0, axis) : 0;
    Shape shape(x.shape().begin(), x.shape().begin() + batch_axes);
    shape.push_back(trial.extent(100));
    const auto extent = static_cast<double>(x.dim(axis));
    const Value indices = trial.input({trial.pick({int32, int64}), shape}, -extent, extent - 1);
    return ops::gather(x, indices, axis, batch_axes);
  });
}

TEST(Scatter, RepeatedIndicesApplyInOrder) {
  const auto scatter = [](Trial& trial, DType dtype, ops::Combine combine) {
    const Shape shape = trial.shape(2, 300);
    const int64_t picks = trial.extent(30);
    const auto extent = static_cast<double>(shape[0]);
    ops::Scatter op;
    op.combine = combine;
    return trial.graph.apply(
        op, {trial.input({dtype, shape}),
             trial.input({trial.pick({int32, int64}), {picks}}, -extent, extent - 1),
             trial.input({dtype, {picks, shape[1]}})});
  };
  hold_against_reference(exact, [&](Trial& trial) {
    using enum ops::Combine;
    return Values{scatter(trial, trial.pick({int8, int16, float32, int64}), replace),
                  scatter(trial, trial.pick({float32, int32}), trial.pick({add, mul, min, max}))};
  });
}

TEST(Gather, AnIndexOutOfRangeIsAnErrorHoweverTheWorkIsSplit) {
  Trial trial(0);
  const Value table = trial.input({float32, {50, 400}});
  const Value indices = trial.input({int32, {500}}, 0, 49);
  trial.inputs[1].as<int32_t>()[321] = 50;
  trial.graph.outputs = {ops::gather(table, indices, 0)};
  for (const int threads : {1, 3}) {
    EXPECT_THAT(
        error_of([&] { execute(trial.graph, *make_backend("cpu"), trial.inputs, {threads}); }),
        ::testing::HasSubstr("index 50"));
  }
}

TEST(Resize, Images) {
  hold_against_reference(exact, [](Trial& trial) {
    Values results;
    for (const DType dtype : {float32, int8, uint8, int16}) {
      const Value x = trial.input(
          {dtype, {trial.pick({1, 1, 2}), trial.extent(20), trial.extent(20), trial.extent(70)}});
      const int64_t factor = trial.pick({0, 0, 2, 3});
      const int64_t convention = trial.between(0, 2);
      results.push_back(ops::resize_image(x,
                                          factor > 0 ? factor * x.dim(1).hint() : trial.extent(40),
                                          factor > 0 ? factor * x.dim(2).hint() : trial.extent(40),
                                          trial.pick({ops::Filter::nearest, ops::Filter::linear}),
                                          convention == 1, convention == 2));
    }
    return results;
  });
}

TEST(Resize, AnyAxesAndFilters) {
  hold_against_reference(exact, [](Trial& trial) {
    Values results;
    for (const DType dtype :
         {float32, float32, uint8, trial.pick({int8, int32, float16, float64})}) {
      const Value x = trial.input({dtype, trial.shape(trial.pick({1, 2, 3, 4}), 3000)});
      std::vector<ops::ResizeAxis> axes;
      for (int axis = 0; axis < x.rank(); ++axis) {
        if (trial.chance(0.3)) continue;
        const auto extent = static_cast<double>(x.dim(axis));
        std::vector<double> coordinates(trial.between(1, 2 * x.dim(axis) + 1));
        for (double& coordinate : coordinates) coordinate = trial.real(-0.5, extent - 0.5);
        const ops::Sampling sampling{
            .filter = trial.pick({ops::Filter::nearest, ops::Filter::linear, ops::Filter::cubic}),
            .stretch = trial.pick({1.0, 1.0, 1.7})};
        axes.insert(trial.chance(0.7) ? axes.end() : axes.begin(),
                    ops::resize_axis(axis, x.dim(axis), coordinates, sampling));
      }
      results.push_back(ops::resize(x, axes));
    }
    return results;
  });
}

}  // namespace
}  // namespace falconet::testing
