#include "ops/movement/blocks.hpp"

#include <algorithm>

#include "ops/movement/movement.hpp"

namespace falconet::ops {
namespace {

using Order = std::vector<int64_t>;

/// The transposition behind all four operators. On the "space" side, the tensor is seen as [batch,
/// space 1, block 1, ... space n, block n, rest]. The other side has those axes in another order.
struct BlockTranspose {
  /// The shape on the space side, with each space axis and its block axis merged, and with them
  /// apart.
  SymShape spread;
  SymShape interleaved;
  /// The interleaved axes in the order in which the other side holds them.
  Order order;

  BlockTranspose(SymInt batch, std::span<const SymInt> space, const SymShape& blocks, SymInt rest)
      : spread{batch}, interleaved{batch} {
    for (size_t axis = 0; axis < blocks.size(); ++axis) {
      spread.push_back(checked_mul(space[axis], blocks[axis]));
      interleaved.insert(interleaved.end(), {space[axis], blocks[axis]});
    }
    spread.push_back(rest);
    interleaved.push_back(rest);
  }

  /// Sets `order` from letters: n for the batch, s for the space axes, b for the block axes and r
  /// for the rest.
  BlockTranspose& held_as(std::string_view letters) {
    const int64_t last = std::ssize(interleaved) - 1;
    for (const char letter : letters) {
      if (letter == 'n' || letter == 'r') {
        order.push_back(letter == 'n' ? 0 : last);
        continue;
      }
      for (int64_t axis = letter == 's' ? 1 : 2; axis < last; axis += 2) order.push_back(axis);
    }
    return *this;
  }

  Value from_space(Value x) const { return transpose(reshape(x, interleaved), order); }

  Value to_space(Value x) const {
    SymShape held;
    Order back(order.size());
    for (const int64_t axis : order) {
      back[axis] = std::ssize(held);
      held.push_back(interleaved[axis]);
    }
    return reshape(transpose(reshape(x, held), back), spread);
  }
};

/// Checks that x has a spatial axis for each extent of `blocks`, and returns the elements in a
/// block.
int64_t block_size(Value x, const SymShape& blocks) {
  require(x.rank() > std::ssize(blocks) && element_count(blocks) > 0, "blocks of {} don't suit {}",
          blocks, x.type());
  return element_count(blocks);
}

SymShape square_blocks(Value x, int64_t block) {
  require(x.rank() >= 3, "{} has no spatial axes", x.type());
  return SymShape(x.rank() - 2, block);
}

/// How many blocks lie along each spatial axis.
SymShape block_counts(Value x, const SymShape& blocks) {
  SymShape counts;
  for (int axis = 0; axis < std::ssize(blocks); ++axis) {
    require(x.dim(axis + 1) % blocks[axis] == 0, "{} doesn't divide into blocks of {}", x.type(),
            blocks);
    counts.push_back(x.dim(axis + 1) / blocks[axis]);
  }
  return counts;
}

/// Turns amounts for the spatial axes into padding for every axis. A `sign` of -1 crops.
SymShape as_padding(Value x, const SymShape& blocks, const SymShape& amounts, int sign) {
  require(amounts.size() == blocks.size() &&
              std::ranges::all_of(amounts, [](int64_t amount) { return amount >= 0; }),
          "the amounts {} don't suit blocks of {}", amounts, blocks);
  SymShape padding(x.rank(), 0);
  for (size_t axis = 0; axis < amounts.size(); ++axis) padding[axis + 1] = sign * amounts[axis];
  return padding;
}

int64_t rest_of(Value x, const SymShape& blocks) {
  return element_count(x.shape(), static_cast<int>(blocks.size()) + 1, x.rank());
}

}  // namespace

Value depth_to_space(Value x, int64_t block, bool blocks_innermost) {
  const SymShape blocks = square_blocks(x, block);
  const int64_t size = block_size(x, blocks);
  require(x.dim(-1) % size == 0, "{} channels don't divide into blocks of {}", x.dim(-1), blocks);
  return BlockTranspose(x.dim(0), std::span(x.shape()).subspan(1), blocks, x.dim(-1) / size)
      .held_as(blocks_innermost ? "nsrb" : "nsbr")
      .to_space(x);
}

Value space_to_depth(Value x, int64_t block, bool blocks_innermost) {
  const SymShape blocks = square_blocks(x, block);
  const SymInt channels = checked_mul(x.dim(-1), block_size(x, blocks));
  const SymShape counts = block_counts(x, blocks);
  SymShape shape = x.shape();
  std::ranges::copy(counts, shape.begin() + 1);
  shape.back() = channels;
  return reshape(BlockTranspose(x.dim(0), counts, blocks, x.dim(-1))
                     .held_as(blocks_innermost ? "nsrb" : "nsbr")
                     .from_space(x),
                 shape);
}

Value space_to_batch(Value x, const SymShape& blocks, const SymShape& pad_before,
                     const SymShape& pad_after) {
  const int64_t size = block_size(x, blocks);
  const Value padded =
      pad(x, as_padding(x, blocks, pad_before, 1), as_padding(x, blocks, pad_after, 1));
  const SymShape counts = block_counts(padded, blocks);
  SymShape shape = x.shape();
  shape[0] = checked_mul(shape[0], size);
  std::ranges::copy(counts, shape.begin() + 1);
  return reshape(BlockTranspose(x.dim(0), counts, blocks, rest_of(x, blocks))
                     .held_as("bnsr")
                     .from_space(padded),
                 shape);
}

Value batch_to_space(Value x, const SymShape& blocks, const SymShape& crop_before,
                     const SymShape& crop_after) {
  const int64_t size = block_size(x, blocks);
  require(x.dim(0) % size == 0, "a batch of {} doesn't divide into blocks of {}", x.dim(0), blocks);
  BlockTranspose blocks_transpose(x.dim(0) / size, std::span(x.shape()).subspan(1), blocks,
                                  rest_of(x, blocks));
  SymShape shape = x.shape();
  std::copy(blocks_transpose.spread.begin(), blocks_transpose.spread.end() - 1, shape.begin());
  return pad(reshape(blocks_transpose.held_as("bnsr").to_space(x), shape),
             as_padding(x, blocks, crop_before, -1), as_padding(x, blocks, crop_after, -1));
}

}  // namespace falconet::ops
