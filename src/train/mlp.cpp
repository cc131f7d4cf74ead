// make_mlp, which builds a multilayer perceptron with random weights.

#include <algorithm>

#include "falconet/trainer.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "runtime/api_call.hpp"
#include "runtime/model.hpp"
#include "train/arguments.hpp"
#include "train/random.hpp"

namespace falconet {
namespace {

using train::expect;

/// Adds a dense layer that reads the region's last slot. Its result becomes the new last slot.
void add_dense(ImportedModel& source, Region& region, int64_t inputs, int64_t outputs, bool is_last,
               std::mt19937_64& bits) {
  const std::string name = text("dense{}", region.operators.size() + 1);
  const auto x = static_cast<Slot>(region.slots.size() - 1);
  const double deviation = std::sqrt(2 / static_cast<double>(inputs));
  region.slots.push_back(
      {name + ".weight",
       Constant::stored(train::normal_numbers(bits, inputs * outputs, deviation)),
       {DType::float32, {outputs, inputs}}});
  region.slots.push_back({name + ".bias",
                          Constant::stored(Bytes::zeros(outputs * sizeof(float))),
                          {DType::float32, {outputs}}});
  region.slots.push_back({name});
  const Translation translation = [is_last](const Operands& operands) {
    const Values& in = operands.inputs;
    ops::MatMul op;
    op.transpose_b = true;
    const Value y =
        ops::matmul(ops::reshape(in[0], {in[0].dim(0), in[1].dim(1)}), in[1], in[2], op);
    return Values{is_last ? ops::softmax(y, -1) : ops::relu(y)};
  };
  region.operators.push_back({name, "fully_connected", {x, x + 1, x + 2}, {x + 3}, translation});
  ++source.operator_counts["fully_connected"];
  source.parameters += (inputs + 1) * outputs;
}

}  // namespace

Model make_mlp(const std::vector<int64_t>& widths, uint64_t seed, const Shape& sample) {
  constexpr int64_t max_width = 1 << 20;
  const auto is_width = [](int64_t width) { return width >= 1 && width <= max_width; };
  expect(widths.size() >= 2 && std::ranges::all_of(widths, is_width),
         "an MLP needs at least two widths, each from 1 to {}, but has {}", max_width, widths);
  Shape input = sample.empty() ? Shape{widths[0]} : sample;
  double elements = 1;
  for (const int64_t extent : input) elements *= static_cast<double>(std::max<int64_t>(extent, 0));
  expect(elements == static_cast<double>(widths[0]) && input.size() < max_rank,
         "the MLP's first width is {}, which isn't the size of a sample of {}", widths[0], sample);
  input.insert(input.begin(), -1);

  return with_memory_errors([&] {
    ImportedModel source{.format = "builder"};
    source.inputs = {{{"input", DType::float32, input}}};
    source.outputs = {{{"probabilities", DType::float32, Shape{-1, widths.back()}}}};
    auto region = std::make_shared<Region>();
    region->slots = {{"input"}};
    region->inputs = {0};
    std::mt19937_64 bits(seed);
    for (size_t i = 1; i < widths.size(); ++i) {
      add_dense(source, *region, widths[i - 1], widths[i], i + 1 == widths.size(), bits);
    }
    region->outputs = region->operators.back().outputs;
    source.main = std::move(region);
    return make_model(std::move(source));
  });
}

}  // namespace falconet
