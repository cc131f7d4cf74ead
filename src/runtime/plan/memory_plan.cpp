#include "runtime/plan/memory_plan.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/arena_plan.hpp"
#include "ops/movement/copy.hpp"

namespace falconet {
namespace {

/// Consecutive bytes of one input that go to consecutive bytes of the output.
struct ByteRange {
  Value input;
  size_t source_offset = 0;
  size_t target_offset = 0;
  size_t size = 0;
};

/// Copies one range from each input.
class MoveKernel final : public Kernel {
 public:
  MoveKernel(std::vector<ByteRange> ranges, size_t tasks)
      : ranges_(std::move(ranges)), tasks_(tasks) {}

  void run(const Buffers& buffers, int64_t task) const override {
    for (size_t i = 0; i < ranges_.size(); ++i) {
      const ByteRange& range = ranges_[i];
      const size_t share = tasks_ == 1 ? range.size : range.size / tasks_ + 1;
      const size_t begin = std::min(range.size, share * static_cast<size_t>(task));
      std::memcpy(buffers.outputs[0] + range.target_offset + begin,
                  buffers.inputs[i] + range.source_offset + begin,
                  std::min(share, range.size - begin));
    }
  }

 private:
  std::vector<ByteRange> ranges_;
  size_t tasks_;
};

Step move_step(std::vector<ByteRange> ranges, Value output, Origins origins) {
  constexpr size_t task_size = 256 << 10;
  Step step{.name = "move", .origins = std::move(origins), .outputs = {output}};
  size_t size = 0;
  for (ByteRange& range : ranges) {
    step.inputs.push_back(std::exchange(range.input, {}));
    size += range.size;
  }
  step.tasks = static_cast<int64_t>(std::max<size_t>(1, size / task_size));
  step.kernel = std::make_unique<MoveKernel>(std::move(ranges), step.tasks);
  return step;
}

Step move_step(Value input, Value output) {
  const Node* producer = input.producer();
  return move_step({{input, 0, 0, input.type().byte_size()}}, output,
                   producer != nullptr ? producer->origins : Origins());
}

/// If a step is just one Copy, all of whose regions are contiguous, returns their byte ranges.
/// Otherwise returns none.
std::vector<ByteRange> contiguous_ranges_of(const Step& step) {
  const Node* node = step.outputs.size() == 1 ? step.outputs.front().producer() : nullptr;
  const auto* copy = node != nullptr ? node->as<ops::Copy>() : nullptr;
  if (copy == nullptr || step.inputs != node->inputs || !step.residents.empty()) return {};
  const size_t width = size_of(copy->type.dtype);
  std::vector<ByteRange> ranges;
  for (const ops::CopyRegion& box : copy->regions) {
    const ops::CopyRegion region = box.simplified();
    const int64_t count = element_count(region.extents);
    const bool contiguous = region.extents.size() == 1 && region.source_strides[0] == 1 &&
                            region.target_strides[0] == 1;
    if (count > 1 && !contiguous) return {};
    if (count == 0) continue;
    ranges.push_back({node->inputs[region.input], static_cast<size_t>(region.source_offset * width),
                      static_cast<size_t>(region.target_offset * width),
                      static_cast<size_t>(count * width)});
  }
  return ranges;
}

/// Decides which values lie inside another value's memory, and then gives each outermost value (a
/// *block*) an offset in the arena. All values inside a block have elements of the same size, so
/// they are aligned if the block is.
class MemoryPlanner {
 public:
  MemoryPlanner(Graph& graph, size_t step_count, const MemorySlack& slack)
      : graph_(graph), slack_(slack), homes_(graph.value_count()) {
    steps_.reserve(step_count + graph.outputs.size());
    for (size_t i = 0; i < graph.inputs().size(); ++i) {
      home(graph.inputs()[i]) = {.exists = true, .location = {Location::Space::input, i}};
    }
  }

  void add(Step step) {
    for (const Value& input : step.inputs) settle(input);
    const bool stays = slack_.needs_own_step && step.outputs.size() == 1 &&
                       slack_.needs_own_step(step.outputs.front());
    std::vector<ByteRange> ranges = stays ? std::vector<ByteRange>() : contiguous_ranges_of(step);
    const size_t parts = ranges.size();
    if (parts == 1 && !ranges.front().input.is_constant()) {
      home(step.outputs.front()) = {true, ranges.front().input, ranges.front().source_offset};
      return;
    }
    if (parts > 1)
      std::erase_if(ranges, [&](const ByteRange& range) { return nest(range, step.outputs[0]); });
    for (const Value& output : step.outputs) home(output).exists = true;
    if (ranges.size() == parts) {
      steps_.push_back(std::move(step));
    } else if (!ranges.empty()) {
      steps_.push_back(move_step(std::move(ranges), step.outputs.front(), std::move(step.origins)));
    }
  }

  void add_output(size_t index, Value value) {
    if (value.size() == 0) return;
    settle(value);
    Value block = movable_block(value);
    if (!block) {
      block = graph_.temporary(value.type());
      homes_.resize(graph_.value_count());
      steps_.push_back(move_step(value, block));
    }
    home(block).location = {Location::Space::output, index};
  }

  MemoryPlan finish() {
    std::vector<Lifetime> lifetimes;
    Values blocks;
    std::vector<int> block_numbers(homes_.size(), -1);
    for_each_operand([&](size_t step, Value value) {
      const Value block = outermost(value).first;
      if (home(block).location.space != Location::Space::arena) return;
      int& number = block_numbers[block.id()];
      if (number < 0) {
        number = static_cast<int>(blocks.size());
        blocks.push_back(block);
        lifetimes.push_back(
            {slack_.room_for ? slack_.room_for(block) : block.type().byte_size(), step, step});
      }
      lifetimes[number].last = step;
    });
    const ArenaPlan arena = plan_arena(lifetimes);
    for (size_t i = 0; i < blocks.size(); ++i) home(blocks[i]).location.offset = arena.offsets[i];

    std::vector<Location> locations(homes_.size());
    for_each_operand([&](size_t /*step*/, Value value) {
      const auto [block, offset] = outermost(value);
      locations[value.id()] = home(block).location;
      locations[value.id()].offset += offset;
    });
    return {std::move(steps_), std::move(locations), arena.size};
  }

 private:
  struct Home {
    /// Whether the steps so far have given the value its bytes.
    bool exists = false;
    /// The value that this one lies inside, if any; otherwise `location` counts.
    Value outer;
    size_t offset = 0;
    Location location;
  };

  Home& home(Value value) { return homes_[value.id()]; }

  /// Gives a view, which no step writes, the bytes of its input.
  void settle(Value value) {
    if (!value || value.is_constant()) return;
    Values views;
    for (; !home(value).exists; value = value.producer()->inputs.front()) {
      if (value.producer() == nullptr || !value.producer()->op->is_view()) {
        unsupported("a backend left out the step that computes a tensor of {}", value.type());
      }
      views.push_back(value);
    }
    for (; !views.empty(); value = views.back(), views.pop_back()) {
      const Value view = views.back();
      home(view).exists = true;
      if (size_of(view.dtype()) == size_of(value.dtype())) {
        home(view).outer = value;
      } else {
        steps_.push_back(move_step(value, view));
      }
    }
  }

  /// The block that a value lies in, and its offset there. Like a union-find, it compresses the
  /// path for the next search.
  std::pair<Value, size_t> outermost(Value value) {
    Value block = value;
    size_t offset = 0;
    for (; home(block).outer; block = home(block).outer) offset += home(block).offset;
    for (size_t rest = offset; value != block;) {
      Home& link = home(value);
      value = std::exchange(link.outer, block);
      rest -= std::exchange(link.offset, rest);
    }
    return {block, offset};
  }

  /// The block that is exactly this value, if it may still be put anywhere.
  Value movable_block(Value value) {
    if (value.is_constant()) return {};
    const Value block = outermost(value).first;
    const bool movable = home(block).location.space == Location::Space::arena &&
                         block.type().byte_size() == value.type().byte_size();
    return movable ? block : Value();
  }

  /// Places the range's input inside `whole`, so that its producer writes it there and no copy is
  /// needed. Returns false if the input's place is already fixed.
  bool nest(const ByteRange& range, Value whole) {
    const Value block = movable_block(range.input);
    if (!block || block.type().byte_size() != range.size) return false;
    home(block).outer = whole;
    home(block).offset = range.target_offset;
    return true;
  }

  template <class Visit>
  void for_each_operand(const Visit& visit) {
    for (size_t step = 0; step < steps_.size(); ++step) {
      for (const Value& input : steps_[step].inputs) {
        if (input && !input.is_constant()) visit(step, input);
      }
      for (const Value& output : steps_[step].outputs) visit(step, output);
    }
  }

  Graph& graph_;
  const MemorySlack& slack_;
  std::vector<Home> homes_;
  std::vector<Step> steps_;
};

}  // namespace

MemoryPlan plan_memory(Graph& graph, std::vector<Step> steps, const MemorySlack& slack) {
  MemoryPlanner planner(graph, steps.size(), slack);
  for (Step& step : steps) planner.add(std::move(step));
  for (size_t i = 0; i < graph.outputs.size(); ++i) planner.add_output(i, graph.outputs[i]);
  return planner.finish();
}

}  // namespace falconet
