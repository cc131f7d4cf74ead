#pragma once

// Hands the host's nodes to the TFLite importer, by writing them as a TFLite file in memory.

#include "delegate/fragment.hpp"
#include "falconet/model.hpp"

namespace falconet::interop {

/// The model has the fragment's inputs. Its outputs are the fragment's, and then the new values of
/// its variables. It holds a copy of the weights, of which it frees each one that it packs. Throws
/// Error for a node that can't be written, or that the importer refuses.
Model model_of(const TfLiteContext& context, const Fragment& fragment, const ModelOptions& options);

/// The name of a variable tensor among the states of such a model. The host's names may repeat.
std::string state_name_of(int tensor);

}  // namespace falconet::interop
