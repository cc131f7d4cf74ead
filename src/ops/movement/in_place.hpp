#pragma once

// Ops that update a state where it lies. Each is defined as a function of its inputs, like any
// other op, but its first result may be given the first input's memory, and then the kernel writes
// only what changes. Only passes/update_in_place.cpp adds Append and Overwrite.

#include <exception>
#include <functional>
#include <span>

#include "ir/graph.hpp"

namespace falconet::ops {

/// Concatenation for a batch of padded sequences. The inputs are a cache [batch, heads, length,
/// depth], new rows [batch, heads, count, depth], and int64 `starts` [batch, 1], each from 0 to the
/// length. The result has length + count rows: a sequence's first `start`, its new ones, and zeros.
struct RaggedConcat final : Op {
  static constexpr int axis = 2;

  /// Whether the cache has a fixed size, to which the result is cut. The new rows must fit in it.
  bool keeps_length = false;

  std::string_view name() const override { return "RaggedConcat"; }
  std::string attributes() const override { return keeps_length ? "keeping the length" : ""; }
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
};

/// Inputs: a cache whose extent along `axis` is its capacity, and the rows to put after the first
/// `length` that it holds. The results are the cache, and its new length as int64 [1].
///
/// In place of a RaggedConcat, it has that op's `starts` as a third input. Its kernel throws
/// NotAnAppend unless each of them is `length`.
struct Append final : Op {
  int axis = 0;
  SymInt length = 0;

  std::string_view name() const override { return "Append"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  SharedOp rebound(const SymIntUpdate& update) const override;
};

/// The session answers this by running again with plans that copy the state.
struct NotAnAppend final : std::exception {};

/// A Scatter that replaces rows, with a second result from which `undo_overwrite` can put the old
/// rows back. That *journal* is an array of bytes: an OverwriteJournal, and then for each row that
/// was written its offset in bytes, as a size_t, and its old contents.
struct Overwrite final : Op {
  std::string_view name() const override { return "Overwrite"; }
  std::string attributes() const override { return ""; }
  std::vector<Type> result_types(const Values& inputs) const override;
};

struct OverwriteJournal {
  /// The kernel keeps this up to date as it goes, since a bad index may stop it.
  size_t rows = 0;
  size_t row_bytes = 0;
};

/// Calls `put_back` with the offset and the old contents of each row, the last one first.
void undo_overwrite(const std::byte* journal,
                    const std::function<void(size_t, std::span<const std::byte>)>& put_back);

}  // namespace falconet::ops
