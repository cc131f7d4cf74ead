#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/bytes.hpp"
#include "base/digest.hpp"

namespace falconet {

class Constant;
using SharedConstant = std::shared_ptr<const Constant>;

struct CompactTensor;
using SharedCompactTensor = std::shared_ptr<const CompactTensor>;

struct MatrixShape {
  std::int64_t rows = 0;
  std::int64_t columns = 0;

  bool operator==(const MatrixShape&) const = default;
};

/// Says that an op's result holds each byte of one range of its first input exactly once.
struct Rearrangement {
  /// Where the range starts, in bytes. It is as long as the result.
  size_t offset = 0;
  /// Writes the range, which may be unaligned, from the result. It is null if no byte moves.
  std::function<void(const std::byte* result, std::byte* range)> undo;
  /// The result's shape, if it is the transpose of a matrix.
  std::optional<MatrixShape> transposed;
};

/// The bytes of a value that is known before a run. They are either stored, or *lazy*: computed on
/// demand by a function.
///
/// Large results of constant folding stay lazy. A weight that is widened, transposed and scaled is
/// then computed once, while it is packed, and only the packed form is kept. Lazy constants that
/// are computed in the same way have equal digests, which is how a plan for a new shape finds the
/// weights that are packed already.
///
/// Once a weight is packed, the model's file can do without it: see `release`.
class Constant {
 public:
  /// Constants up to this size are always stored, and their digests follow from their bytes.
  static constexpr size_t small_size = 512;

  /// Bytes that aren't aligned to `alignment`, the size of an element, are copied on demand. The
  /// digest follows from their place if they are a slice of a FileImage, and otherwise from the
  /// bytes themselves.
  static SharedConstant stored(Bytes bytes, size_t alignment = 1);

  /// Makes a lazy constant. `compute` must give the same `size` bytes at each call, and may be
  /// called from any thread. `depth` is the length of the longest chain of lazy constants that it
  /// evaluates. `digest` must follow from what it computes, or from the digests of what it reads,
  /// since it is a part of the keys of weights that are cached on disk.
  static SharedConstant deferred(size_t size, std::function<Bytes()> compute, Digest digest,
                                 int depth = 1);

  /// The same constant, which is known to be a rearrangement of `source`. Releasing it then
  /// releases that part of the source. If no byte moves, the result simply shares the source's
  /// bytes.
  SharedConstant rearranged_from(const Constant& source, const Rearrangement& rearrangement,
                                 size_t element_size) const;

  /// The same constant, with the compact form from which its elements can be computed.
  SharedConstant with_compact_form(SharedCompactTensor form) const;

  /// Null unless the constant is the expansion of weights that are stored in fewer bits. A kernel
  /// that can use that form never asks for the bytes. See compact_tensor.hpp.
  const SharedCompactTensor& compact_form() const { return compact_form_; }

  /// A lazy constant is computed again at each call, and a released one is restored, so hold the
  /// result while it is needed and no longer. Never write to it.
  Bytes bytes() const { return compute_ ? compute_() : stored_bytes(); }

  /// The stored bytes, which may be unaligned, or null for a lazy constant. Many weights lie
  /// unaligned in their file, and code that only moves bytes can read them this way without a copy.
  /// They are valid only while the result lasts.
  Bytes stored_bytes() const;
  bool is_stored() const { return bytes_.data() != nullptr; }

  /// The stored bytes if there are any, and otherwise the computed ones.
  Bytes unaligned_bytes() const { return is_stored() ? stored_bytes() : bytes(); }

  /// If this constant is a matrix of that shape, and the transpose of a stored one, returns the
  /// stored one, which can be read without computing anything. Otherwise returns null.
  SharedConstant untransposed(MatrixShape shape) const;

  /// Whether it is a large weight of the model's file, or a rearrangement of one.
  bool is_releasable() const { return in_file_.data() != nullptr; }

  /// Gives that weight's memory back to the system, whenever nobody holds its bytes. `restore` must
  /// write this constant's exact bytes, and must not hold any Constant. It has no effect unless
  /// `is_releasable()`.
  void release(std::function<void(std::byte* bytes)> restore) const;

  size_t size() const { return size_; }
  const Digest& digest() const { return digest_; }
  /// 0 for stored bytes.
  int depth() const { return depth_; }

 private:
  Bytes bytes_;
  std::function<Bytes()> compute_;
  size_t size_ = 0;
  Digest digest_;
  int depth_ = 0;
  SharedCompactTensor compact_form_;
  /// For a releasable constant, the slice of a FileImage that holds its elements, and how to write
  /// that from this constant's bytes. `undo_` is null if they are the same.
  Bytes in_file_;
  decltype(Rearrangement::undo) undo_;
  /// Set if this constant is the transpose of `in_file_`.
  std::optional<MatrixShape> transposed_;
};

}  // namespace falconet
