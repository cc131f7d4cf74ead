#pragma once

// The field numbers, from TFLite's schema.fbs, of the tables that give a file its structure. Those
// of an operator's options are in its parser. `count` is the number of fields in the newest schema.

namespace falconet::tflite::field {

// clang-format off
namespace model { enum : int { version = 0, operator_codes = 1, subgraphs = 2, buffers = 4, metadata = 6, signatures = 7, count = 10 }; }
namespace code { enum : int { small_builtin = 0, custom = 1, version = 2, builtin = 3 }; }
namespace subgraph { enum : int { tensors = 0, inputs = 1, outputs = 2, operators = 3, count = 6 }; }
namespace buffer { enum : int { data = 0, offset = 1 }; }
namespace metadata { enum : int { name = 0, buffer = 1 }; }
namespace signature { enum : int { inputs = 0, outputs = 1, key = 2, subgraph = 4 }; }
namespace tensor_map { enum : int { name = 0, tensor = 1 }; }

namespace op {
enum : int { code = 0, inputs = 1, outputs = 2, options = 4, custom_options = 5, intermediates = 8,
             custom_options_offset = 9, newer_options = 12, count = 14 };
}
namespace tensor {
enum : int { shape = 0, type = 1, buffer = 2, name = 3, quantisation = 4, is_variable = 5,
             sparsity = 6, shape_signature = 7, has_rank = 8, external_buffer = 10, count = 11 };
}

namespace quantisation { enum : int { scales = 2, zero_points = 3, details_kind = 4, details = 5, axis = 6, count = 7 }; }
namespace blockwise { enum : int { scales = 0, zero_points = 1, block_size = 2, block_shape = 3, count = 4 }; }
namespace sparsity { enum : int { traversal_order = 0, block_map = 1, levels = 2 }; }
/// Each list is a union: its kind, then in the next field a table that holds it.
namespace level { enum : int { format = 0, dense_size = 1, segments_kind = 2, indices_kind = 4 }; }
// clang-format on

}  // namespace falconet::tflite::field
