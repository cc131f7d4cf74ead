// Custom operators and the Builder, from C++ and C. tests/custom has the files and Python.

#include <gmock/gmock.h>

#include "falconet/custom.h"
#include "falconet/falconet.hpp"
#include "runtime/allocations.hpp"
#include "support/errors.hpp"

namespace falconet {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class CustomOperators : public ::testing::Test {
 protected:
  void TearDown() override { unregister_operator("Mine"); }

  static Session session_of_mine(const AttributeMap& attributes = {}) {
    Builder builder;
    builder.output("y", builder.add("Mine", {builder.input("x", DType::float32, {-1})}, attributes,
                                    {.name = "mine", .dtypes = {DType::float32}}));
    return Session(builder.build(), {.threads = 1});
  }

  std::vector<float> run(Session session) const {
    const Tensor y = session.run({x})[0];
    return {y.values<float>().begin(), y.values<float>().end()};
  }

  std::string failure() const {
    return testing::error_of([&] { run(session_of_mine()); });
  }

  const std::vector<float> numbers{1, -2, 3};
  const Tensor x = Tensor::view(numbers.data(), {3});
};

TEST(AttributeMap, ConvertsOnlyWhatLosesNothing) {
  const AttributeMap map{{"i", 2}, {"r", 0.5}, {"s", "text"}, {"is", Shape{1, 2}}, {"e", Shape{}}};
  EXPECT_EQ(map.real("i"), 2);
  EXPECT_EQ(map.integer("absent", 7), 7);
  EXPECT_EQ(map.string("s", "other"), "text");
  EXPECT_THAT(map.reals("is"), ElementsAre(1, 2));
  EXPECT_EQ(map.integers("i").size(), 1);
  EXPECT_TRUE(map.strings("e").empty());
  EXPECT_THAT(testing::error_of([&] { map.integer("r", 0); }), HasSubstr("must be one integer"));
  EXPECT_THAT(testing::error_of([&] { map.real("is"); }), HasSubstr("must be one number"));
  EXPECT_THAT(testing::error_of([&] { map.tensor("absent"); }), HasSubstr("'absent' is missing"));
}

TEST_F(CustomOperators, ACompositionKeepsItsOwnCopyOfATensorAttribute) {
  register_composition("Mine", [](Builder& builder, const auto& inputs, const CustomLayer& layer) {
    const Symbol factor = builder.weights(layer.attributes.tensor("factor"));
    return std::vector{builder.binary(BinaryKind::mul, inputs[0], factor)};
  });
  float factor = 2;
  Session session = session_of_mine({{"factor", Tensor::view(&factor, {})}});
  factor = 0;
  EXPECT_THAT(run(std::move(session)), ElementsAre(2, -4, 6));
}

TEST_F(CustomOperators, FaultsInCxxNameTheLayer) {
  register_composition("Mine", [](auto&&...) { return std::vector<Symbol>(1); });
  EXPECT_THAT(failure(), HasSubstr("gave as result 0 no symbol"));
  register_composition("Mine", [](auto&&...) { return std::vector<Symbol>(); });
  EXPECT_THAT(failure(), HasSubstr("gave 0 results, but the layer has 1"));
  register_callback("Mine", {.compute = [](auto&&...) { throw std::logic_error("broken"); }});
  EXPECT_EQ(failure(), "layer 'mine': the custom operator's callback failed: broken");
  register_callback("Mine", {.compute = [](auto, std::span<Tensor> outputs, const auto&) {
                      outputs[0] = Tensor(DType::float32, {4});
                    }});
  EXPECT_THAT(failure(), HasSubstr("as float32[4], but its shape function declares float32[3]"));
  EXPECT_THAT(testing::error_of([] { register_callback("Mine", {}); }), HasSubstr("`compute`"));
}

falconet_status scale_in_c(void* calls, const falconet_layer* layer, const falconet_tensor* inputs,
                           size_t /*input_count*/, const falconet_tensor* outputs,
                           size_t /*output_count*/) {
  ++*static_cast<int*>(calls);
  double factor = 10;
  if (const falconet_status status = falconet_layer_real(layer, "factor", &factor)) return status;
  for (int64_t i = 0; i < outputs[0].shape[0]; ++i) {
    static_cast<float*>(outputs[0].data)[i] =
        static_cast<float>(factor) * static_cast<const float*>(inputs[0].data)[i];
  }
  return FALCONET_OK;
}

TEST_F(CustomOperators, ACallbackInCAllocatesNothing) {
  int calls = 0;
  const falconet_callback callback{sizeof callback, &calls, nullptr, scale_in_c};
  ASSERT_EQ(falconet_register_callback("Mine", &callback), FALCONET_OK);
  EXPECT_THAT(run(session_of_mine()), ElementsAre(10, -20, 30));
  EXPECT_THAT(testing::error_of([&] { run(session_of_mine({{"factor", "two"}})); }),
              HasSubstr("'factor' must be one number"));

  Session session = session_of_mine({{"factor", 2}});
  const std::vector inputs{x};
  std::vector<Tensor> outputs = session.prepare_for(inputs);
  calls = 0;
  EXPECT_EQ(testing::allocations_in([&] { session.run(inputs, outputs); }), 0);
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(outputs[0].values<float>()[2], 6);
}

TEST_F(CustomOperators, FaultsInCNameTheLayer) {
  const auto forgetful = [](auto...) -> falconet_status { return FALCONET_OK; };
  const auto failing = [](auto...) -> falconet_status { return FALCONET_IO; };
  const falconet_callback no_shape{sizeof no_shape, nullptr, forgetful, forgetful};
  ASSERT_EQ(falconet_register_callback("Mine", &no_shape), FALCONET_OK);
  EXPECT_THAT(failure(), HasSubstr("shape function failed: the dtype of 'result 0' is -1"));
  ASSERT_EQ(falconet_register_composition("Mine", forgetful, nullptr), FALCONET_OK);
  EXPECT_THAT(failure(), HasSubstr("gave as result 0 no symbol"));
  EXPECT_EQ(falconet_register_composition("Mine", nullptr, nullptr), FALCONET_INVALID_ARGUMENT);
  const falconet_callback silent{sizeof silent, nullptr, nullptr, failing};
  ASSERT_EQ(falconet_register_callback("Mine", &silent), FALCONET_OK);
  EXPECT_EQ(failure(),
            "layer 'mine': the custom operator's callback failed: it returned the status 4");
}

/// Checks the attributes that the test below gives, and reverses the input.
falconet_status reverse_in_c(void* /*context*/, const falconet_layer* layer,
                             falconet_builder* builder, const falconet_symbol* inputs,
                             size_t /*input_count*/, falconet_symbol* outputs,
                             size_t /*output_count*/) {
  std::array<int64_t, 2> sizes{};
  std::array<double, 2> reals{};
  size_t count = 0;
  const char* word = "none";
  EXPECT_STREQ(falconet_layer_name(layer), "mine");
  EXPECT_EQ(falconet_layer_integers(layer, "sizes", sizes.data(), 1, &count), FALCONET_OK);
  EXPECT_THAT(sizes, ElementsAre(4, 0));
  EXPECT_EQ(count, 2);
  EXPECT_EQ(falconet_layer_reals(layer, "sizes", reals.data(), 2, &count), FALCONET_OK);
  EXPECT_THAT(reals, ElementsAre(4, 5));
  for (const size_t index : {1, 2}) {
    EXPECT_EQ(falconet_layer_string(layer, "words", index, &word), FALCONET_OK);
    EXPECT_STREQ(word, "two");
  }
  EXPECT_NE(falconet_layer_integer(layer, "words", sizes.data()), FALCONET_OK);

  falconet_tensor order{};
  std::array<falconet_symbol, 2> operands{inputs[0]};
  EXPECT_EQ(falconet_layer_tensor(layer, "order", &order), FALCONET_OK);
  EXPECT_EQ(falconet_builder_weights(builder, &order, &operands[1]), FALCONET_OK);
  return falconet_builder_add(builder, "Gather", operands.data(), 2, nullptr, 0, nullptr, outputs,
                              1);
}

TEST_F(CustomOperators, TheBuilderInCPassesEveryKindOfAttribute) {
  ASSERT_EQ(falconet_register_composition("Mine", reverse_in_c, nullptr), FALCONET_OK);
  const int64_t length = 3;
  const std::array<int64_t, 2> sizes{4, 5};
  const std::array words{"one", "two"};
  std::array<int32_t, 3> positions{2, 1, 0};
  const falconet_tensor order{FALCONET_INT32, 1, &length, positions.data(), sizeof positions};
  const std::array attributes{
      falconet_attribute{.name = "sizes", .count = 2, .integers = &sizes[0]},
      falconet_attribute{.name = "words", .count = 2, .strings = &words[0]},
      falconet_attribute{.name = "order", .tensor = &order}};
  const falconet_operator_options options{.struct_size = sizeof options, .name = "mine"};
  falconet_builder* builder = nullptr;
  falconet_symbol input = 0;
  falconet_symbol y = 99;
  ASSERT_EQ(falconet_builder_create(&builder), FALCONET_OK);
  ASSERT_EQ(falconet_builder_input(builder, "x", FALCONET_FLOAT32, 1, &length, &input),
            FALCONET_OK);
  EXPECT_EQ(falconet_builder_output(builder, "y", y), FALCONET_INVALID_ARGUMENT);
  EXPECT_EQ(falconet_builder_add(builder, "Nope", &input, 1, nullptr, 0, nullptr, &y, 1),
            FALCONET_UNSUPPORTED);
  ASSERT_EQ(falconet_builder_add(builder, "Mine", &input, 1, attributes.data(), 3, &options, &y, 1),
            FALCONET_OK)
      << falconet_last_error();
  falconet_tensor result{};
  ASSERT_EQ(falconet_builder_info(builder, y, &result), FALCONET_OK);
  EXPECT_EQ(Shape(result.shape, result.shape + result.rank), Shape{3});

  falconet_model* model = nullptr;
  falconet_session* session = nullptr;
  ASSERT_EQ(falconet_builder_output(builder, "y", y), FALCONET_OK);
  ASSERT_EQ(falconet_builder_build(builder, &model), FALCONET_OK);
  falconet_builder_free(builder);
  ASSERT_EQ(falconet_session_create(model, nullptr, &session), FALCONET_OK);
  std::vector values = numbers;
  const falconet_tensor given{FALCONET_FLOAT32, 1, &length, values.data(), 3 * sizeof(float)};
  ASSERT_EQ(falconet_session_run(session, &given, 1, nullptr, 0), FALCONET_OK);
  ASSERT_EQ(falconet_session_result(session, 0, &result), FALCONET_OK);
  std::copy_n(static_cast<const float*>(result.data), 3, values.begin());
  EXPECT_THAT(values, ElementsAre(3, -2, 1));
  falconet_session_free(session);
  falconet_model_free(model);
}

}  // namespace
}  // namespace falconet
