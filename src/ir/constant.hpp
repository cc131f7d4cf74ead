#pragma once

#include <functional>
#include <memory>

#include "base/bytes.hpp"
#include "base/digest.hpp"

namespace falconet {

class Constant;
using SharedConstant = std::shared_ptr<const Constant>;

struct CompactTensor;
using SharedCompactTensor = std::shared_ptr<const CompactTensor>;

/// The bytes of a value that is known before a run. They are either stored, or *lazy*: computed on
/// demand by a function.
///
/// Large results of constant folding stay lazy. A weight that is widened, transposed and scaled is
/// then computed once, while it is packed, and only the packed form is kept. Lazy constants that
/// are computed in the same way have equal digests, which is how a plan for a new shape finds the
/// weights that are packed already.
class Constant {
 public:
  /// Constants up to this size are always stored, and their digests follow from their bytes.
  static constexpr size_t small_size = 512;

  /// Bytes that aren't aligned to `alignment`, the size of an element, are copied on demand.
  static SharedConstant stored(Bytes bytes, size_t alignment = 1);

  /// Makes a lazy constant. `compute` must give the same `size` bytes at each call, and may be
  /// called from any thread. `depth` is the length of the longest chain of lazy constants that it
  /// evaluates.
  static SharedConstant deferred(size_t size, std::function<Bytes()> compute,
                                 Digest digest = Digest::unique(), int depth = 1);

  /// The same constant, with the compact form from which its elements can be computed.
  SharedConstant with_compact_form(SharedCompactTensor form) const;

  /// Null unless the constant is the expansion of weights that are stored in fewer bits. A kernel
  /// that can use that form never asks for the bytes. See compact_tensor.hpp.
  const SharedCompactTensor& compact_form() const { return compact_form_; }

  /// A lazy constant is computed again at each call, so hold the result while it is needed. Never
  /// write to it.
  Bytes bytes() const { return compute_ ? compute_() : bytes_; }

  /// The stored bytes, which may be unaligned, or null for a lazy constant. Many weights lie
  /// unaligned in their file, and code that only moves bytes can read them this way without a copy.
  const Bytes& stored_bytes() const { return bytes_; }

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
};

}  // namespace falconet
