#include "support/dice.hpp"

#include <cmath>

namespace falconet::testing {

uint64_t Dice::bits() {
  // Knuth's 64-bit generator, whose weak low bits are mixed with its high ones.
  state_ = state_ * 6364136223846793005U + 1442695040888963407U;
  const uint64_t mixed = (state_ ^ (state_ >> 32)) * 0xD6E8FEB86659FD93U;
  return mixed ^ (mixed >> 32);
}

int64_t Dice::between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(bits() % static_cast<uint64_t>(high - low + 1));
}

double Dice::real(double low, double high) {
  return low + (high - low) * static_cast<double>(bits() >> 11) * 0x1p-53;
}

int64_t Dice::extent(int64_t most) {
  return static_cast<int64_t>(std::pow(static_cast<double>(most) + 1, real(0, 1)));
}

Shape Dice::shape(int rank, int64_t most) {
  Shape extents;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t next = extent(axis + 1 < rank ? std::min<int64_t>(most, 300) : most);
    most /= next;
    extents.insert(extents.begin() + between(0, axis), next);
  }
  return extents;
}

Bytes Dice::tensor(const Type& type) {
  if (is_float(type.dtype)) return tensor(type, -1, 1);
  if (type.dtype == DType::boolean) return tensor(type, 0, 1);
  Bytes bytes = Bytes::allocate(round_up(static_cast<int64_t>(type.byte_size()), 8));
  for (size_t i = 0; i < bytes.size() / 8; ++i) bytes.as<uint64_t>()[i] = bits();
  return bytes.slice(0, type.byte_size());
}

Bytes Dice::tensor(const Type& type, double low, double high) {
  Bytes bytes = Bytes::allocate(type.byte_size());
  std::byte* data = bytes.data();
  const bool whole = !is_float(type.dtype);
  for (int64_t i = 0, size = type.size(); i < size; ++i) {
    store_real(data, type.dtype, i, whole ? std::floor(real(low, high + 1)) : real(low, high));
  }
  return bytes;
}

void Dice::add_corner_cases(const Bytes& tensor, const Type& type, double share) {
  for (int64_t i = 0, size = type.size(); i < size; ++i) {
    if (!chance(share)) continue;
    if (is_float(type.dtype)) {
      const double magnitude = pick<double>(
          {0, 0.5, 1, 1.5, 2, 2.5, 1e-20, 1e-4, 20, 100, 300, 70000, 3e9, 1e30, INFINITY, NAN});
      store_real(tensor.data(), type.dtype, i, chance(0.5) ? magnitude : -magnitude);
    } else {
      store_integer(tensor.data(), type.dtype, i,
                    pick<int64_t>({0, 1, 2, 7, -1, lowest_of(type.dtype), highest_of(type.dtype)}));
    }
  }
}

}  // namespace falconet::testing
