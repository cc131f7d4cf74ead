#pragma once

// The fields of schema.fbs that only rewriting a file needs, besides those in schema.hpp.

#include "formats/tflite/schema.hpp"

namespace falconet::tflite::field {

// clang-format off
namespace model { enum : int { description = 3, metadata_buffers = 5, external_groups = 8, external_buffers = 9 }; }
namespace subgraph { enum : int { name = 4 }; }
namespace buffer { enum : int { size = 2 }; }
namespace op { enum : int { options_type = 3, mutating_inputs = 7, custom_options_size = 10 }; }
namespace tensor { enum : int { variant_tensors = 9 }; }
namespace quantisation { enum : int { min = 0, max = 1 }; }
// clang-format on

/// QuantizationDetails.BlockwiseQuantization
constexpr int blockwise_details = 2;

}  // namespace falconet::tflite::field
