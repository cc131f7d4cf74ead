#pragma once

// Custom operators: an application's own definitions of operators that Falconet lacks.
//
// An operator is registered for the whole process, under the name that models use: "domain.Type" in
// ONNX, and the custom code in TFLite. A model keeps the definitions that were registered when it
// was opened. A definition replaces an earlier one of its name, and also Falconet's own, except for
// ONNX's standard operators and TFLite's built-in ones.
//
// Several sessions may call a definition's functions at once, from their own threads. An exception
// that one throws fails the run with an Error that names the layer. Quantised inputs are
// dequantised to float32 first, and a float result is quantised if the file declares it so.

#include <filesystem>

#include "falconet/builder.hpp"

namespace falconet {

/// One use of a custom operator in a model.
struct CustomLayer {
  std::string name;
  /// The ONNX node's attributes, or the TFLite operator's options if they are a FlexBuffers map.
  AttributeMap attributes;
  /// The TFLite operator's options as the file holds them.
  std::vector<std::byte> custom_options;
  /// How many results the operator must give.
  std::size_t output_count = 1;
};

/// Defines an operator by other layers, so that it runs on every backend and has a gradient. It
/// adds those layers to `builder`, and returns its results. An optional input that is left out is a
/// Symbol that converts to false.
///
/// It is called whenever a session plans, rather than in each run, and must add the same layers for
/// the same input types and shapes.
using Composition = std::function<std::vector<Symbol>(
    Builder& builder, const std::vector<Symbol>& inputs, const CustomLayer& layer)>;

/// An input or result of a Callback, as it is known before the run.
struct TensorSpec {
  DType dtype = DType::float32;
  Shape shape;
  /// Set only for the inputs that `Callback::shape_inputs` lists.
  Tensor contents;
};

/// Defines an operator by code of its own, which runs on the CPU and has no gradient.
struct Callback {
  /// Gives the type and shape of each result. An optional input that is left out is empty. Its
  /// answer must depend on its arguments alone, since it may be asked about shapes that are never
  /// run. Without it, every result has the type and shape of the first input.
  std::function<std::vector<TensorSpec>(const std::vector<std::optional<TensorSpec>>& inputs,
                                        const CustomLayer& layer)>
      shapes;
  /// Writes every element of `outputs`, which have the types and shapes that `shapes` gave. An
  /// optional input that is left out converts to false. The tensors are views that last only for
  /// the call. It must not call the session that is running it.
  std::function<void(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                     const CustomLayer& layer)>
      compute;
  /// The positions of the inputs whose contents `shapes` needs. Unless such an input is constant,
  /// a session plans again for each new value of it.
  std::vector<std::size_t> shape_inputs;
};

FALCONET_API void register_composition(const std::string& name, Composition composition);
FALCONET_API void register_callback(const std::string& name, Callback callback);

/// Does nothing if there is no such operator. Models that are open keep it.
FALCONET_API void unregister_operator(const std::string& name);

/// Loads a shared library, and calls its `falconet_register_operators`, which custom.h declares.
/// The library stays loaded until the process ends. This runs its code, so it must be trusted.
FALCONET_API void load_operators(const std::filesystem::path& library);

}  // namespace falconet
