#include "train/loop.hpp"

#include <cmath>
#include <iostream>

#include <filesystem>
#include "falconet/error.hpp"
#include "files/file.hpp"
#include "message.hpp"
#include "platform/signals.hpp"
#include "train/display.hpp"
#include "train/position.hpp"

namespace falconet::cli {
namespace {

constexpr std::string_view history_header =
    "epoch,steps,loss,accuracy,validation_loss,validation_accuracy,seconds\n";

/// Two cells of CSV, which are empty where there is no figure.
std::string cells_of(const std::optional<Metrics>& metrics) {
  if (!metrics) return ",";
  return concat(metrics->loss, ",", metrics->accuracy ? concat(*metrics->accuracy) : "");
}

void print_plan(const Trainer& trainer, const BatchLoader& training,
                const BatchLoader& validation) {
  int64_t weights = 0;
  for (const TensorInfo& parameter : trainer.parameters())
    weights += element_count(*parameter.shape);
  print(concat("training ", counted(weights, "weight"), " on ", counted(training.size(), "sample"),
               validation.size() > 0 ? concat(", validating on ", validation.size()) : ""));
}

/// Renames an earlier run's checkpoint. It may hold days of work, so a run that doesn't resume from
/// it must not replace it.
void set_aside_earlier_checkpoint(const std::string& path) {
  namespace fs = std::filesystem;
  if (!fs::is_regular_file(path)) return;
  int number = 1;
  while (fs::exists(fs::symlink_status(concat(path, ".", number)))) ++number;
  const std::string kept = concat(path, ".", number);
  std::error_code error;
  fs::rename(path, kept, error);
  if (error) {
    fail("can't keep an earlier run's ", path, " as ", kept, ": ", error.message(),
         "; give another --checkpoint");
  }
  notice(concat("an earlier run's ", path, " is kept as ", kept,
                ": to continue that run, add --resume --checkpoint ", kept));
}

/// The state of one call of `run_epochs`.
class TrainingLoop {
 public:
  TrainingLoop(Trainer& trainer, const BatchLoader& training, const BatchLoader& validation,
               const TrainOptions& settings)
      : trainer_(trainer),
        training_(training),
        validation_(validation),
        settings_(settings),
        batches_in_epoch_(training.count(settings.batch)),
        last_step_(std::min(settings.epochs * batches_in_epoch_,
                            settings.steps > 0 ? settings.steps : INT64_MAX)),
        position_(start()),
        display_(settings.epochs, batches_in_epoch_, last_step_ - trainer.steps()) {}

  void run() {
    write_history(position_.history);
    // An epoch may have been stopped between its last step and its validation.
    while (trainer_.steps() < last_step_ || position_.batches > 0) {
      stopwatch_.restart();
      train_epoch();
      const std::string row = report(validate());
      position_.seconds += stopwatch_.seconds();
      const bool is_epoch_complete = position_.batches == batches_in_epoch_;
      write_history(position_.history + row);
      if (is_epoch_complete) {
        position_ = {position_.fingerprint, position_.epoch + 1, 0, {}, 0, position_.history + row};
      }
      save();
      if (!is_epoch_complete) break;
    }
  }

 private:
  /// The position to start from: the beginning, or with --resume the one in the checkpoint.
  TrainingPosition start() {
    TrainingPosition fresh;
    fresh.fingerprint =
        concat(counted(training_.size(), "sample"), " (checksum ", std::hex, training_.checksum(),
               std::dec, ") with --batch ", settings_.batch, " --seed ", settings_.trainer.seed);
    for (const auto& [key, value] : training_.normalisation()) {
      fresh.fingerprint += concat(" --", key, " ", value);
    }
    if (!settings_.resume) return fresh;
    const std::string& path = settings_.checkpoint;
    TrainingPosition saved = TrainingPosition::from_text(trainer_.load(path), path);
    if (saved.fingerprint != fresh.fingerprint || saved.batches > batches_in_epoch_) {
      fail(path, " is from a run on ", saved.fingerprint, ", but this one has ", fresh.fingerprint,
           ": give the same data and options, or leave out --resume");
    }
    saved_step_ = trainer_.steps();
    print(concat("resuming from ", path, " after step ", saved_step_));
    return saved;
  }

  void train_epoch() {
    const Indices order =
        shuffled(index_range(training_.size()), settings_.trainer.seed, position_.epoch);
    while (position_.batches < batches_in_epoch_ && trainer_.steps() < last_step_) {
      const Batch batch = load(training_, order, position_.batches);
      try {
        position_.running.add(trainer_.step(batch.inputs, batch.targets, batch.weights),
                              batch.weight, batch.targets.shape()[0]);
      } catch (const Error& error) {
        give_up(concat("step ", trainer_.steps() + 1, " failed: ", error.what()));
      }
      display_.update(position_.epoch, ++position_.batches, position_.running.mean().loss);
    }
  }

  std::optional<Metrics> validate() {
    if (validation_.size() == 0) return {};
    const Indices order = index_range(validation_.size());
    RunningMetrics running;
    for (int64_t i = 0; i < validation_.count(settings_.batch); ++i) {
      const Batch batch = load(validation_, order, i);
      running.add(trainer_.evaluate(batch.inputs, batch.targets, batch.weights), batch.weight,
                  batch.targets.shape()[0]);
    }
    if (!std::isfinite(running.loss)) {
      give_up("the validation loss is NaN or infinite: check that data, or lower --lr");
    }
    return running.mean();
  }

  /// Loads a batch. A signal or unreadable data stops training here, between steps, where it can
  /// later be resumed.
  Batch load(const BatchLoader& batches, const Indices& order, int64_t index) {
    if (const int number = platform::pending_stop_signal()) {
      notice(save_for_resuming());
      platform::exit_by_signal(number);
    }
    const auto rest = std::span(order).subspan(index * settings_.batch);
    try {
      return batches.load(rest.first(std::min<size_t>(rest.size(), settings_.batch)));
    } catch (const std::runtime_error& error) {
      if (trainer_.steps() > 0) notice(save_for_resuming());
      fail(error.what());
    }
  }

  std::string save_for_resuming() {
    display_.clear();
    position_.seconds += stopwatch_.seconds();
    save();
    return concat("stopped after step ", saved_step_, " and saved ", settings_.checkpoint,
                  ": add --resume to continue");
  }

  /// Fails without saving a checkpoint, because the weights may already have diverged.
  [[noreturn]] void give_up(const std::string& cause) const {
    if (saved_step_ < 0) fail(cause);
    fail(cause, "\n  The last good checkpoint, ", settings_.checkpoint, ", is from step ",
         saved_step_);
  }

  /// Prints the epoch's line, and gives its row of the history.
  std::string report(const std::optional<Metrics>& validated) {
    const Metrics trained = position_.running.mean();
    const double seconds = position_.seconds + stopwatch_.seconds();
    display_.clear();
    print(concat("epoch ", position_.epoch, "/", settings_.epochs, ": ", describe(trained),
                 validated ? concat("; validation ", describe(*validated)) : "", "; ",
                 describe_time(seconds)));
    std::cout.flush();
    return concat(position_.epoch, ",", trainer_.steps(), ",", cells_of(trained), ",",
                  cells_of(validated), ",", seconds, "\n");
  }

  void write_history(const std::string& rows) const {
    write_file(settings_.history, concat(history_header, rows));
  }

  void save() {
    if (saved_step_ < 0) set_aside_earlier_checkpoint(settings_.checkpoint);
    trainer_.save(settings_.checkpoint, position_.to_text());
    saved_step_ = trainer_.steps();
  }

  Trainer& trainer_;
  const BatchLoader& training_;
  const BatchLoader& validation_;
  const TrainOptions& settings_;
  int64_t batches_in_epoch_;
  int64_t last_step_;
  /// The training step of this run's last checkpoint, or -1 if it has none.
  int64_t saved_step_ = -1;
  TrainingPosition position_;
  Display display_;
  Stopwatch stopwatch_;
};

}  // namespace

void run_epochs(Trainer& trainer, const BatchLoader& training, const BatchLoader& validation,
                const TrainOptions& settings) {
  TrainingLoop loop(trainer, training, validation, settings);
  print_plan(trainer, training, validation);
  platform::defer_stop_signals();
  std::cout.flush();
  loop.run();
}

}  // namespace falconet::cli
