#include "runtime/sources.hpp"

#include "ops/movement/indexing.hpp"
#include "ops/reduction/selection.hpp"

namespace falconet::testing {
namespace {

SharedConstant constant_of(const Numbers& numbers, const Type& type) {
  const Tensor tensor = tensor_of(numbers, type.dtype, type.shape);
  return Constant::stored(Bytes::copy_of(tensor.data(), tensor.byte_size()));
}

}  // namespace

Slot RegionMaker::new_slot() {
  region_.slots.push_back({text("t{}", region_.slots.size())});
  return static_cast<Slot>(region_.slots.size() - 1);
}

Slot RegionMaker::input() { return region_.inputs.emplace_back(new_slot()); }

Slot RegionMaker::constant(const Numbers& numbers, Type type) {
  const Slot slot = new_slot();
  region_.slots.back().constant = constant_of(numbers, type);
  region_.slots.back().type = std::move(type);
  return slot;
}

Slots RegionMaker::add(std::string name, Slots inputs, int outputs,
                       decltype(Operator::action) action) {
  Slots slots(outputs);
  for (Slot& slot : slots) slot = new_slot();
  region_.operators.push_back(
      {std::move(name), "TEST", std::move(inputs), slots, std::move(action)});
  return slots;
}

Slot RegionMaker::apply(std::string name, Slots inputs,
                        std::function<Value(const Values&)> function) {
  const Translation translation = [function = std::move(function)](const Operands& operands) {
    return Values{function(operands.inputs)};
  };
  return add(std::move(name), std::move(inputs), 1, translation).front();
}

SharedRegion RegionMaker::finish(Slots outputs) {
  region_.outputs = std::move(outputs);
  return std::make_shared<const Region>(std::move(region_));
}

SharedRegion region_of(int inputs, std::function<Value(const Values&)> function) {
  RegionMaker maker;
  Slots slots(inputs);
  for (Slot& slot : slots) slot = maker.input();
  return maker.finish({maker.apply("only", slots, std::move(function))});
}

Model model_of(SharedRegion main, const std::vector<TensorInfo>& inputs,
               std::vector<StateInfo> states, SharedRegion initialiser) {
  ImportedModel source{.format = "builder",
                       .main = std::move(main),
                       .states = std::move(states),
                       .initialiser = std::move(initialiser)};
  for (const TensorInfo& info : inputs) source.inputs.push_back({info});
  for (size_t i = 0; i < source.main->outputs.size(); ++i) {
    source.outputs.push_back({{text("y{}", i)}});
  }
  return make_model(std::move(source));
}

StateInfo state_of(const Numbers& numbers) {
  const Type type{DType::float32, {std::ssize(numbers)}};
  return {"state", constant_of(numbers, type), type};
}

Tensor tensor_of(const Numbers& numbers, DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  for (int64_t i = 0; i < static_cast<int64_t>(tensor.size()); ++i) {
    store_real(tensor.data(), dtype, i, numbers.at(i));
  }
  return tensor;
}

Numbers numbers_of(const Tensor& tensor) {
  const Tensor aligned = tensor.clone();
  Numbers numbers(tensor.size());
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    numbers[i] = load_real(aligned.data(), tensor.dtype(), i);
  }
  return numbers;
}

Model doubling_loop() {
  RegionMaker body;
  body.input();
  const Slot condition = body.input();
  const Slot x = body.input();
  const Slot doubled = body.apply("double", {x}, [](const Values& in) { return in[0] * 2; });
  RegionMaker main;
  const Slot count = main.input();
  const Loop loop{body.finish({condition, doubled, x}), 1, {{DType::float32, {0, 2}}}};
  return model_of(main.finish(main.add("loop", {count, no_slot, main.input()}, 2, loop)),
                  {integer_named("n"), vector_named("x")});
}

Model running_sum() {
  RegionMaker main;
  const Translation accumulate = [](const Operands& operands) {
    return Values{operands.states[0] = operands.states[0] + operands.inputs[0]};
  };
  return model_of(main.finish(main.add("sum", {main.input()}, 1, accumulate)), {vector_named("x")},
                  {state_of({0, 0})});
}

Model tied_sum() {
  const auto sum = [](const Values& in) {
    require(in[0].shape() == in[1].shape(), "the shapes differ");
    return in[0] + in[1];
  };
  return model_of(region_of(2, sum),
                  {{"x", DType::float32, Shape{-1, 2}}, {"total", DType::float32, Shape{-1, 2}}});
}

Model non_zeros_plus_one() {
  RegionMaker main;
  const Slot x = main.input();
  const Slot more = main.apply("add", {x}, [](const Values& in) { return in[0] + 1; });
  const Slot where = main.apply("find", {x}, [](const Values& in) { return ops::non_zero(in[0]); });
  const Slot chosen = main.apply("choose", {more, where},
                                 [](const Values& in) { return ops::gather_nd(in[0], in[1]); });
  return model_of(main.finish({chosen}), {vector_named("x")});
}

}  // namespace falconet::testing
