#pragma once

// A delegate never sees the model's file. The host has parsed each built-in operator's options into
// a C struct, and this turns the struct back into the schema's table.

#include <flatbuffers/flatbuffers.h>

#include "delegate/fragment.hpp"

namespace falconet::interop {

using TableOffset = flatbuffers::Offset<void>;

/// Where a table's vtable lists the field with this number.
inline flatbuffers::voffset_t slot_of(int field) {
  return flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(field));
}

/// Writes a built-in operator's options. Throws Error if the layout of its struct is unknown.
TableOffset write_builtin_options(flatbuffers::FlatBufferBuilder& builder, const HostNode& node);

}  // namespace falconet::interop
