#include "ir/constant.hpp"

#include "base/file_image.hpp"

namespace falconet {
namespace {

Bytes aligned_copy(const Bytes& bytes) {
  const Bytes source = FileImage::pinned(bytes);
  return Bytes::copy_of(source.data(), source.size());
}

}  // namespace

SharedConstant Constant::stored(Bytes bytes, size_t alignment) {
  auto constant = std::make_shared<Constant>();
  constant->size_ = bytes.size();
  const std::shared_ptr<FileImage> image = FileImage::of(bytes);
  const bool is_aligned =
      bytes.data() != nullptr && reinterpret_cast<uintptr_t>(bytes.data()) % alignment == 0;
  if (bytes.size() <= small_size) {
    // Planning reads small constants often, and a copy needs no pinning.
    const bool needs_copy = !is_aligned || (image && image->has_releasable_ranges());
    constant->bytes_ = needs_copy ? aligned_copy(bytes) : std::move(bytes);
    constant->digest_.mix(constant->bytes_.span());
    return constant;
  }
  constant->digest_ = image ? image->digest_of_place(bytes) : Digest().mix(bytes.span());
  if (image && image->is_worth_releasing(bytes.size())) constant->in_file_ = bytes;
  if (!is_aligned) {
    constant->compute_ = [bytes] { return aligned_copy(bytes); };
    constant->depth_ = 1;
  }
  constant->bytes_ = std::move(bytes);
  return constant;
}

SharedConstant Constant::deferred(size_t size, std::function<Bytes()> compute, Digest digest,
                                  int depth) {
  if (size <= small_size) return stored(compute());
  auto constant = std::make_shared<Constant>();
  constant->compute_ = std::move(compute);
  constant->size_ = size;
  constant->digest_ = digest;
  constant->depth_ = depth;
  return constant;
}

SharedConstant Constant::rearranged_from(const Constant& source, const Rearrangement& rearrangement,
                                         size_t element_size) const {
  auto constant = std::make_shared<Constant>(*this);
  // A part of a weight that has been rearranged already isn't one range of the file.
  if (!source.is_releasable() || (source.undo_ && size_ != source.size_)) return constant;
  Bytes range = source.in_file_.slice(rearrangement.offset, size_);
  if (!source.undo_ && !rearrangement.undo) return stored(std::move(range), element_size);
  if (!FileImage::of(range)->is_worth_releasing(size_)) return constant;
  constant->in_file_ = std::move(range);
  if (!source.undo_) constant->transposed_ = rearrangement.transposed;
  if (!source.undo_ || !rearrangement.undo) {
    constant->undo_ = source.undo_ ? source.undo_ : rearrangement.undo;
    return constant;
  }
  constant->undo_ = [size = size_, first = rearrangement.undo, second = source.undo_](
                        const std::byte* result, std::byte* in_file) {
    const Bytes between = Bytes::allocate(size);
    first(result, between.data());
    second(between.data(), in_file);
  };
  return constant;
}

Bytes Constant::stored_bytes() const {
  return size_ <= small_size ? bytes_ : FileImage::pinned(bytes_);
}

SharedConstant Constant::untransposed(MatrixShape shape) const {
  return transposed_ == shape ? stored(in_file_) : nullptr;
}

void Constant::release(std::function<void(std::byte* bytes)> restore) const {
  if (!is_releasable()) return;
  if (undo_) {
    restore = [size = size_, undo = undo_, rearranged = std::move(restore)](std::byte* in_file) {
      const Bytes own = Bytes::allocate(size);
      rearranged(own.data());
      undo(own.data(), in_file);
    };
  }
  FileImage::of(in_file_)->release(in_file_, std::move(restore));
}

SharedConstant Constant::with_compact_form(SharedCompactTensor form) const {
  auto constant = std::make_shared<Constant>(*this);
  constant->compact_form_ = std::move(form);
  return constant;
}

}  // namespace falconet
