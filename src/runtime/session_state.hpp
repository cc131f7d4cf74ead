#pragma once

#include "runtime/executor.hpp"
#include "runtime/tie_shapes.hpp"

namespace falconet {

/// What lasts from run to run: the model's own states, such as TFLite variables, and *tied* inputs,
/// each of which SessionOptions::state feeds from an output of the previous run.
///
/// A run that fails changes nothing. It writes a new value to a new buffer, appends beyond the
/// length that is recorded here, or overwrites rows that the executor's journal can put back.
class SessionState {
 public:
  struct Entry {
    /// A tied input with an open dimension is absent until a run or `set` gives it a shape.
    RuntimeValue value;
    /// The axis along which it is known to grow, or -1.
    int growing_axis = -1;
  };

  /// Saves the state so that runs can be undone. Nothing but runs may change the state meanwhile.
  class Checkpoint {
   public:
    explicit Checkpoint(SessionState& state);
    Checkpoint(const Checkpoint&) = delete;
    Checkpoint& operator=(const Checkpoint&) = delete;
    /// Calls `restore`.
    ~Checkpoint();

    void restore();

   private:
    SessionState& state_;
    std::vector<Entry> entries_;
    size_t journal_size_;
  };

  /// The whole state, on its way to another session.
  struct Lent {
    std::vector<LentValue> values;
    std::vector<int> growing_axes;
  };

  /// Checks the ties, which are SessionOptions::state.
  SessionState(Model model, const std::map<std::string, std::string>& ties, Executor& executor);

  /// Runs the model's initialiser. Call it before anything but `names` and `ties`.
  void initialise();

  /// The model's own states, and then the tied inputs.
  const std::vector<std::string>& names() const { return names_; }
  const std::vector<Tie>& ties() const { return ties_; }
  bool is_tied_output(size_t output) const;

  bool has_unassigned_variable() const;

  /// Whether a tied input still needs a shape.
  bool has_unshaped_tie() const;

  /// Starts those tied inputs as zeros that suit the caller's. `inputs` has a value for each of the
  /// model's inputs, of which the tied ones are ignored.
  void shape_ties(const RuntimeValues& inputs);

  /// Puts the tied inputs in their places among the model's inputs.
  void supply_ties(RuntimeValues& inputs) const;
  /// Appends the model's own states.
  void supply_own(RuntimeValues& arguments) const;

  /// Throws if a run's result can't be fed to its tied input.
  void check_ties(const RuntimeValues& results) const;

  /// Takes the new values from a run's results: the model's outputs, and then its states.
  /// `has_ties` is false for a run of another signature, which leaves the tied inputs alone.
  void advance(const RuntimeValues& results, bool has_ties);

  /// Undoes what a run did before it failed.
  void abandon_run();

  /// Makes runs copy the state rather than update it in place, until the next `reset`.
  void stop_updating_in_place() { updates_in_place_ = false; }

  /// See Session for these.
  void reset();
  Tensor get(std::string_view name) const;
  void set(std::string_view name, const Tensor& tensor);
  void truncate(int64_t length);

  Lent lend() const;
  /// Throws unless the other is a state of the same model, with the same ties.
  void check_matches(const SessionState& other) const;
  void assign(const Lent& lent);

 private:
  /// The shapes that were chosen for the ties, given the extents of the inputs that had one.
  struct Choice {
    Shape known_extents;
    std::vector<std::shared_ptr<const ValueType>> value_types;
    std::vector<int> growing_axes;
  };

  size_t index_of(std::string_view name) const;
  const TensorInfo& input_of(size_t entry) const;
  /// Putting overwritten rows back can fail on a device. Whatever reads the state calls this first,
  /// which tries again.
  void finish_undoing() const { executor_.undo_overwrites(finished_journal_size_); }
  RuntimeValue argument_of(const Entry& entry) const;
  const Choice& choice_for(const RuntimeValues& inputs);
  std::optional<std::vector<SymShape>> probe(const RuntimeValues& inputs,
                                             const std::vector<SymShape>& shapes);

  Model model_;
  Executor& executor_;
  size_t own_count_;
  std::vector<Tie> ties_;
  std::vector<std::string> names_;
  /// One for each name.
  std::vector<Entry> entries_;
  std::vector<Entry> initial_;
  /// Kept so that a run after `reset` allocates nothing. The latest is last.
  std::vector<Choice> choices_;
  /// The tied inputs that the present run gave a shape, by their positions in `entries_`.
  std::vector<size_t> newly_shaped_;
  /// How much of the executor's journal is from finished runs, which a Checkpoint may undo.
  size_t finished_journal_size_ = 0;
  int checkpoints_ = 0;
  bool updates_in_place_ = true;

  // Scratch storage.
  std::vector<Entry> next_;
  Shape known_extents_;
};

}  // namespace falconet
