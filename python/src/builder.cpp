// Binds the Builder's methods directly. The package passes each options struct as a tuple of its
// fields, each enum as its number, and each tensor as a dense array.

#include "falconet/builder.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "attributes.hpp"
#include "bindings.hpp"

namespace nanobind::detail {

using namespace falconet;

/// A nanobind type caster that casts a Python object to `Source`, and then calls `convert` on it.
template <class T, class Source, T (*convert)(Source)>
struct Converter {
  NB_TYPE_CASTER(T, const_name("object"))

  template <class... Context>
  bool from_python(handle source, Context... /*context*/) noexcept {
    try {
      value = convert(cast<Source>(source));
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }
};

template <class T, class... Fields>
T from_fields(std::tuple<Fields...> fields) {
  return std::make_from_tuple<T>(std::move(fields));
}
template <class T, class... Fields>
using StructFromTuple = Converter<T, std::tuple<Fields...>, from_fields<T, Fields...>>;

template <class T>
T from_number(int number) {
  return static_cast<T>(number);
}
template <class T>
using EnumFromInt = Converter<T, int, from_number<T>>;

using Floats = std::vector<float>;

// clang-format off
template <> struct type_caster<ActivationKind> : EnumFromInt<ActivationKind> {};
template <> struct type_caster<BinaryKind> : EnumFromInt<BinaryKind> {};
template <> struct type_caster<DType> : EnumFromInt<DType> {};
template <> struct type_caster<PadKind> : EnumFromInt<PadKind> {};
template <> struct type_caster<PoolKind> : EnumFromInt<PoolKind> {};
template <> struct type_caster<ReduceKind> : EnumFromInt<ReduceKind> {};
template <> struct type_caster<ResizeKind> : EnumFromInt<ResizeKind> {};
template <> struct type_caster<ScatterKind> : EnumFromInt<ScatterKind> {};
template <> struct type_caster<UnaryKind> : EnumFromInt<UnaryKind> {};

template <> struct type_caster<Quantisation> : StructFromTuple<Quantisation, Floats, std::vector<int32_t>, int> {};
template <> struct type_caster<Layer> : StructFromTuple<Layer, std::string, std::optional<Quantisation>> {};
template <> struct type_caster<OperatorOptions> : StructFromTuple<OperatorOptions, std::string, int64_t, std::vector<DType>> {};
template <> struct type_caster<ConvOptions> : StructFromTuple<ConvOptions, Shape, Shape, Shape, bool, int64_t> {};
template <> struct type_caster<PoolOptions> : StructFromTuple<PoolOptions, Shape, Shape, Shape, bool, bool, bool> {};
template <> struct type_caster<MatmulOptions> : StructFromTuple<MatmulOptions, bool, bool> {};
template <> struct type_caster<LocalResponseOptions> : StructFromTuple<LocalResponseOptions, int64_t, float, float, float> {};
template <> struct type_caster<ResizeOptions> : StructFromTuple<ResizeOptions, bool, bool> {};
template <> struct type_caster<LstmWeights> : StructFromTuple<LstmWeights, Symbol, Symbol, Symbol, Symbol, Symbol, Symbol, Symbol> {};
template <> struct type_caster<LstmOptions> : StructFromTuple<LstmOptions, bool, bool, float, float, ActivationKind> {};
template <> struct type_caster<DetectionOptions> : StructFromTuple<DetectionOptions, int64_t, int64_t, float, float, Floats, int64_t, int64_t> {};
// clang-format on

}  // namespace nanobind::detail

namespace falconet::python {
namespace {

Symbol weights(Builder& builder, nb::handle array,
               const std::optional<Quantisation>& quantisation) {
  return builder.weights(view_of(array, from_numpy(array.attr("dtype"))), quantisation);
}

Symbol declare_input(Builder& builder, const std::string& name, DType dtype, const Shape& shape,
                     const std::optional<Quantisation>& quantisation,
                     const std::vector<std::string>& dimension_names) {
  return builder.declare_input({name, dtype, shape, quantisation, dimension_names});
}

std::vector<Symbol> add_many(Builder& builder, const std::string& op_type,
                             const std::vector<Symbol>& inputs, const nb::dict& attributes,
                             size_t outputs, const OperatorOptions& options) {
  return builder.add_many(op_type, inputs, attributes_of(attributes), outputs, options);
}

}  // namespace

void bind_builder(nb::module_& module) {
  module.def("dtype_number", [](nb::handle dtype) { return static_cast<int>(from_numpy(dtype)); });
  nb::class_<Symbol>(module, "Symbol").def(nb::init<>());
  nb::class_<Builder>(module, "Builder")
      .def(nb::init<>())
      .def("input", &Builder::input)
      .def("declare_input", declare_input)
      .def("weights", weights)
      .def("output", &Builder::output)
      .def("build", &Builder::build)
      .def("info", [](const Builder& builder, Symbol x) { return describe({builder.info(x)}); })
      .def("element_info",
           [](const Builder& builder, Symbol x) { return describe({builder.element_info(x)}); })
      .def("extent", &Builder::extent)
      .def("add_many", add_many)
      .def("activation", &Builder::activation)
      .def("batch_norm", &Builder::batch_norm)
      .def("batch_to_space", &Builder::batch_to_space)
      .def("binary", &Builder::binary)
      .def("broadcast", &Builder::broadcast)
      .def("cast", &Builder::cast)
      .def("channel_shuffle", &Builder::channel_shuffle)
      .def("clamp", &Builder::clamp)
      .def("concat", &Builder::concat)
      .def("conv", &Builder::conv)
      .def("conv_transpose", &Builder::conv_transpose)
      .def("depth_to_space", &Builder::depth_to_space)
      .def("depthwise_conv", &Builder::depthwise_conv)
      .def("dequantise", &Builder::dequantise)
      .def("detection_post_process", &Builder::detection_post_process)
      .def("fill", &Builder::fill)
      .def("fully_connected", &Builder::fully_connected)
      .def("gather", &Builder::gather)
      .def("gather_nd", &Builder::gather_nd)
      .def("instance_norm", &Builder::instance_norm)
      .def("l2_norm", &Builder::l2_norm)
      .def("local_response_norm", &Builder::local_response_norm)
      .def("log_softmax", &Builder::log_softmax)
      .def("lstm", &Builder::lstm)
      .def("matmul", &Builder::matmul)
      .def("pad", &Builder::pad)
      .def("permute", &Builder::permute)
      .def("pool", &Builder::pool)
      .def("prelu", &Builder::prelu)
      .def("quantise", &Builder::quantise)
      .def("reduce", &Builder::reduce)
      .def("reshape", &Builder::reshape)
      .def("resize", &Builder::resize)
      .def("reverse", &Builder::reverse)
      .def("scatter_nd", &Builder::scatter_nd)
      .def("slice", &Builder::slice)
      .def("softmax", &Builder::softmax)
      .def("space_to_batch", &Builder::space_to_batch)
      .def("space_to_depth", &Builder::space_to_depth)
      .def("split", &Builder::split)
      .def("stack", &Builder::stack)
      .def("tile", &Builder::tile)
      .def("unary", &Builder::unary);
}

}  // namespace falconet::python
