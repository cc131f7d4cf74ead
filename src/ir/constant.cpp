#include "ir/constant.hpp"

namespace falconet {

SharedConstant Constant::stored(Bytes bytes, size_t alignment) {
  auto constant = std::make_shared<Constant>();
  constant->size_ = bytes.size();
  constant->digest_ = bytes.size() <= small_size ? Digest().mix(bytes.span()) : Digest::unique();
  const bool usable =
      bytes.data() != nullptr && reinterpret_cast<uintptr_t>(bytes.data()) % alignment == 0;
  const auto copy = [bytes] { return Bytes::copy_of(bytes.data(), bytes.size()); };
  constant->bytes_ = usable || bytes.size() > small_size ? bytes : copy();
  if (!usable && bytes.size() > small_size) {
    constant->compute_ = copy;
    constant->depth_ = 1;
  }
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

SharedConstant Constant::with_compact_form(SharedCompactTensor form) const {
  auto constant = std::make_shared<Constant>(*this);
  constant->compact_form_ = std::move(form);
  return constant;
}

}  // namespace falconet
