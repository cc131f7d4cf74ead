#pragma once

#include "files/npy.hpp"
#include "files/zip.hpp"

namespace falconet::cli {

/// One array of a .npz file, which is read a row at a time so that its size costs no memory. A row
/// is one index along the first axis.
class NpzRows {
 public:
  /// `archive` must outlive it.
  NpzRows(const ZipReader& archive, size_t member);

  /// An array without axes has none.
  int64_t size() const { return layout_.shape.empty() ? 0 : layout_.shape[0]; }

  /// The row at `index`, with a first axis of 1. Reading rows in order is fastest.
  Tensor row(size_t index);

 private:
  ZipCursor cursor_;
  NpyLayout layout_;
  /// The whole array, if its rows don't lie one after another in the file.
  Tensor whole_;
};

}  // namespace falconet::cli
