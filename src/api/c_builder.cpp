// Implements builder.h over the C++ Builder.

#include "api/c_builder.hpp"

namespace falconet {
namespace {

template <class T, class Given>
AttributeValue item_or_items(const Given* items, size_t count) {
  if (count == 1) return T(*items);
  return std::vector<T>(items, items + count);
}

AttributeValue value_of_attribute(const falconet_attribute& given) {
  const int kinds = (given.integers != nullptr) + (given.reals != nullptr) +
                    (given.strings != nullptr) + (given.tensor != nullptr);
  expect(kinds == 1 || (kinds == 0 && given.count == 0),
         "the attribute '{}' must set one of `integers`, `reals`, `strings` and `tensor`",
         given.name);
  if (given.tensor != nullptr) {
    Tensor view;
    bind_view(view, *given.tensor, given.name);
    return view;
  }
  expect(kinds == 0 || given.count > 0, "the attribute '{}' needs its `count`", given.name);
  if (given.reals != nullptr) return item_or_items<double>(given.reals, given.count);
  if (given.strings == nullptr) return item_or_items<int64_t>(given.integers, given.count);
  for (size_t i = 0; i < given.count; ++i) not_null(given.strings[i], "strings");
  return item_or_items<std::string>(given.strings, given.count);
}

AttributeMap read_attributes(const falconet_attribute* given, size_t count) {
  AttributeMap attributes;
  for (size_t i = 0; i < count; ++i) {
    const char* name = not_null(not_null(given, "attributes")[i].name, "name");
    expect(attributes.emplace(name, value_of_attribute(given[i])).second,
           "the attribute '{}' is given twice", name);
  }
  return attributes;
}

OperatorOptions operator_options(const falconet_operator_options* given, size_t output_count) {
  const falconet_operator_options read = read_options(given);
  OperatorOptions options{.name = read.name != nullptr ? read.name : "", .opset = read.opset};
  for (size_t i = 0; read.dtypes != nullptr && i < output_count; ++i) {
    expect(falconet_dtype_size(read.dtypes[i]) != 0, "`dtypes` holds {}, which names no type",
           read.dtypes[i]);
    options.dtypes.push_back(static_cast<DType>(read.dtypes[i]));
  }
  return options;
}

}  // namespace
}  // namespace falconet

using falconet::not_null;
using falconet::status_of;

falconet_status falconet_builder_create(falconet_builder** builder) {
  return status_of([&] {
    *not_null(builder, "builder") = nullptr;
    *builder = new falconet_builder;
  });
}

void falconet_builder_free(falconet_builder* builder) { delete builder; }

falconet_status falconet_builder_input(falconet_builder* builder, const char* name,
                                       falconet_dtype dtype, int32_t rank, const int64_t* shape,
                                       falconet_symbol* input) {
  return status_of([&] {
    falconet_builder& self = *not_null(builder, "builder");
    not_null(input, "input");
    const auto extents = falconet::checked_shape({dtype, rank, shape}, not_null(name, "name"));
    *input = self.number(self.builder.input(name, static_cast<falconet::DType>(dtype),
                                            {extents.begin(), extents.end()}));
  });
}

falconet_status falconet_builder_weights(falconet_builder* builder, const falconet_tensor* values,
                                         falconet_symbol* weights) {
  return status_of([&] {
    falconet_builder& self = *not_null(builder, "builder");
    not_null(weights, "weights");
    falconet::Tensor view;
    falconet::bind_view(view, *not_null(values, "values"), "values");
    *weights = self.number(self.builder.weights(view));
  });
}

falconet_status falconet_builder_add(falconet_builder* builder, const char* op_type,
                                     const falconet_symbol* inputs, size_t input_count,
                                     const falconet_attribute* attributes, size_t attribute_count,
                                     const falconet_operator_options* options,
                                     falconet_symbol* outputs, size_t output_count) {
  return status_of([&] {
    falconet_builder& self = *not_null(builder, "builder");
    not_null(outputs, "outputs");
    std::vector<falconet::Symbol> operands;
    for (size_t i = 0; i < input_count; ++i) {
      operands.push_back(self.symbol(not_null(inputs, "inputs")[i]));
    }
    const std::vector<falconet::Symbol> results =
        self.builder.add_many(not_null(op_type, "op_type"), operands,
                              falconet::read_attributes(attributes, attribute_count), output_count,
                              falconet::operator_options(options, output_count));
    for (size_t i = 0; i < output_count; ++i) outputs[i] = self.number(results[i]);
  });
}

falconet_status falconet_builder_info(falconet_builder* builder, falconet_symbol x,
                                      falconet_tensor* type) {
  return status_of([&] {
    falconet_builder& self = *not_null(builder, "builder");
    const falconet::TensorInfo info = self.builder.info(self.symbol(x));
    self.shape = info.shape.value_or(falconet::Shape());
    *not_null(type, "type") = {.dtype = static_cast<int>(info.dtype),
                               .rank = info.shape ? static_cast<int>(self.shape.size()) : -1,
                               .shape = self.shape.data()};
  });
}

falconet_status falconet_builder_output(falconet_builder* builder, const char* name,
                                        falconet_symbol x) {
  return status_of([&] {
    falconet_builder& self = *not_null(builder, "builder");
    self.builder.output(not_null(name, "name"), self.symbol(x));
  });
}

falconet_status falconet_builder_build(const falconet_builder* builder, falconet_model** model) {
  return status_of([&] {
    *not_null(model, "model") = nullptr;
    *model = new falconet_model{not_null(builder, "builder")->builder.build()};
  });
}
